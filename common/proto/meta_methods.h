#pragma once

#include "common/proto/meta.pb.h"
#include "common/rpc/method.h"

namespace weft::method {

// Sessions and holds.
inline constexpr Method<pb::OpenSessionRequest, pb::OpenSessionReply> open_session{
    {40, "open_session", Repeat::rerun, Lane::control, Needs::client_key}};
inline constexpr Method<pb::HeartbeatRequest, pb::HeartbeatReply> heartbeat{
    {41, "heartbeat", Repeat::rerun, Lane::control, Needs::client_key}};
inline constexpr Method<pb::EndSessionRequest, pb::Empty> end_session{
    {42, "end_session", Repeat::rerun, Lane::control, Needs::client_key}};
inline constexpr Method<pb::ReclaimRequest, pb::ReclaimReply> reclaim{
    {43, "reclaim", Repeat::replay, Lane::control, Needs::client_key}};
inline constexpr Method<pb::Hold, pb::HoldReply> hold_open{
    {44, "hold_open", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::Hold, pb::HoldReply> hold_write{
    {45, "hold_write", Repeat::replay, Lane::waiting, Needs::client_key}};
// ETXTBSY says that another client has the file open for writing, or may have.
inline constexpr Method<pb::InodeRequest, pb::Empty> check_writers{
    {230, "check_writers", Repeat::rerun, Lane::waiting, Needs::client_key}};

// Locks. Waiting grants nothing: it returns when the lock is worth trying again.
inline constexpr Method<pb::FileLock, pb::LockReply> try_lock{
    {46, "try_lock", Repeat::replay, Lane::waiting, Needs::client_key}};
inline constexpr Method<pb::FileLock, pb::LockReply> test_lock{
    {47, "test_lock", Repeat::rerun, Lane::waiting, Needs::client_key}};
inline constexpr Method<pb::FileLock, pb::Empty> await_lock{
    {48, "await_lock", Repeat::rerun, Lane::waiting, Needs::client_key}};
inline constexpr Method<pb::FileLock, pb::Empty> unlock{
    {49, "unlock", Repeat::replay, Lane::normal, Needs::client_key}};

// Reading.
inline constexpr Method<pb::LookupRequest, pb::Facts> lookup{
    {50, "lookup", Repeat::rerun, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::InodeRequest, pb::Facts> get_attributes{
    {51, "get_attributes", Repeat::rerun, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::ListRequest, pb::ListReply> list{
    {52, "list", Repeat::rerun, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::ListRequest, pb::ListHashesReply> list_hashes{
    {53, "list_hashes", Repeat::rerun, Lane::normal, Needs::client_key}};

// Mutations.
template <class Request>
using Mutation = Method<Request, pb::Outcome>;

inline constexpr Mutation<pb::CreateRequest> create{
    {60, "create", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::RemoveRequest> remove{
    {61, "remove", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::LinkRequest> link{
    {62, "link", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::RenameRequest> rename{
    {63, "rename", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::SetAttributesRequest> set_attributes{
    {64, "set_attributes", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::SetXattrRequest> set_xattr{
    {65, "set_xattr", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::SetLayoutRequest> set_layout{
    {66, "set_layout", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Mutation<pb::PublishRequest> publish{
    {67, "publish", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::Empty, pb::Empty> sync_shard{
    {68, "sync_shard", Repeat::rerun, Lane::normal, Needs::client_key}};

// From a shard to a client.
inline constexpr Method<pb::RecallRequest, pb::Empty> recall{
    {80, "recall", Repeat::rerun, Lane::control}};
// The client publishes its writes, and keeps the hold as an open one.
inline constexpr Method<pb::Hold, pb::Empty> recall_hold{
    {81, "recall_hold", Repeat::rerun, Lane::waiting}};
// The client finishes the closes that its kernel has queued.
inline constexpr Method<pb::InodeRequest, pb::Empty> settle{{82, "settle"}};
// It settles, and fails with ETXTBSY if it still has the file open for writing.
inline constexpr Method<pb::InodeRequest, pb::Empty> confirm_closed{{231, "confirm_closed"}};

}  // namespace weft::method

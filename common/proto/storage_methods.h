#pragma once

#include "common/proto/storage.pb.h"
#include "common/rpc/method.h"
#include "common/runtime/units.h"

namespace weft {

// Up to this many bytes travel in the message, which saves the round trip of an RMA.
inline constexpr size_t max_payload_size = 16 * kib;

// Together they touch at most a chunk's worth of blocks.
inline constexpr size_t max_ranges_per_write = 12;

inline constexpr int max_deletes_per_request = 1024;

namespace method {

// In another lane than reads, which go ahead of it and must not wait for its slots.
inline constexpr Method<pb::WriteRequest, pb::WriteReply> write{
    {20, "write", Repeat::replay, Lane::waiting, Needs::pass}};
inline constexpr Method<pb::ReadRequest, pb::ReadReply> read_small{
    {21, "read_small", Repeat::rerun, Lane::normal, Needs::pass}};
// Replayed, because a second push could land after the caller has reused its buffer.
inline constexpr Method<pb::ReadRequest, pb::ReadReply> read{
    {22, "read", Repeat::replay, Lane::normal, Needs::pass}};
inline constexpr Method<pb::SyncGroupRequest, pb::Empty> sync_group{
    {23, "sync_group", Repeat::rerun, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::CutRequest, pb::CutReply> cut{{24, "cut"}};
inline constexpr Method<pb::PunchRequest, pb::WriteReply> punch{
    {25, "punch", Repeat::replay, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::MapDataRequest, pb::MapDataReply> map_data{
    {26, "map_data", Repeat::rerun, Lane::normal, Needs::client_key}};
inline constexpr Method<pb::DeleteRequest, pb::Empty> delete_data{{27, "delete_data"}};
inline constexpr Method<pb::FenceRequest, pb::Empty> fence{
    {28, "fence", Repeat::rerun, Lane::control}};
// These two differ as read_small and read do.
inline constexpr Method<pb::ReadRangesRequest, pb::ReadReply> read_ranges_small{
    {29, "read_ranges_small", Repeat::rerun, Lane::normal, Needs::pass}};
inline constexpr Method<pb::ReadRangesRequest, pb::ReadReply> read_ranges{
    {30, "read_ranges", Repeat::replay, Lane::normal, Needs::pass}};
inline constexpr Method<pb::ListDataRequest, pb::DataList> list_data{{31, "list_data"}};
inline constexpr Method<pb::ScrubRequest, pb::ScrubReply> scrub{
    {32, "scrub", Repeat::replay, Lane::normal, Needs::pass}};

}  // namespace method
}  // namespace weft

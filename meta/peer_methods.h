#pragma once

#include "common/proto/meta.pb.h"
#include "common/rpc/method.h"
#include "meta/records.pb.h"

// Calls between shards.
namespace weft::method {

inline constexpr Method<pb::LookupRequest, pb::Entry> find_entry{{90, "find_entry"}};
inline constexpr Method<pb::InodeRequest, pb::Inode> find_inode{{91, "find_inode"}};
inline constexpr Method<pb::PrepareRequest, pb::Empty> prepare{
    {92, "prepare", Repeat::replay, Lane::waiting}};
inline constexpr Method<pb::TransactionRequest, pb::Outcome> commit{
    {93, "commit", Repeat::replay, Lane::control}};
inline constexpr Method<pb::TransactionRequest, pb::Empty> abort{
    {94, "abort", Repeat::rerun, Lane::control}};
inline constexpr Method<pb::TransactionRequest, pb::VerdictReply> get_verdict{
    {95, "get_verdict", Repeat::rerun, Lane::control}};

}  // namespace weft::method

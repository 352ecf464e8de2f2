#pragma once

#include "common/proto/seal.pb.h"
#include "meta/shard.h"

// The shard's handlers, by the file that holds them.
namespace weft::meta {

template <class Reply>
using Answer = Task<Result<Reply>>;

// read.cc
Answer<pb::Facts> lookup(Shard* shard, Caller caller, pb::LookupRequest request);
Answer<pb::Facts> get_attributes(Shard* shard, Caller caller, pb::InodeRequest request);
Answer<pb::ListReply> list(Shard* shard, Caller caller, pb::ListRequest request);
Answer<pb::ListHashesReply> list_hashes(Shard* shard, Caller caller, pb::ListRequest request);

// For planning, from whichever shard has it. No lease comes with the answer.
Answer<pb::Entry> find_entry(Shard* shard, ShardId at, uint64_t directory, std::string name);
Answer<pb::Inode> find_inode(Shard* shard, InodeId id);

// Adds the inode to the facts, with the lease that covers it.
void reveal(Shard& shard, SessionId session, pb::Inode inode, pb::Facts& facts);

// create.cc
Answer<pb::Outcome> create(Shard* shard, Caller caller, pb::CreateRequest request);
Answer<pb::Outcome> link(Shard* shard, Caller caller, pb::LinkRequest request);
Status add_root(Store& store);

// Places a file by a map that is fetched again if it cannot meet the wish.
Answer<pb::Layout> choose_layout(Shard* shard, const pb::LayoutSpec* spec);

// remove.cc
Answer<pb::Outcome> remove(Shard* shard, Caller caller, pb::RemoveRequest request);

// Adds to the plan that the entry's inode loses this name. A directory must then be empty.
Task<Status> plan_unlink(Shard* shard, pb::Entry entry, Plan* plan);

// rename.cc
Answer<pb::Outcome> rename(Shard* shard, Caller caller, pb::RenameRequest request);

// attributes.cc
Answer<pb::Outcome> set_attributes(Shard* shard, Caller caller, pb::SetAttributesRequest request);
Answer<pb::Outcome> set_xattr(Shard* shard, Caller caller, pb::SetXattrRequest request);

// publish.cc
Answer<pb::Outcome> publish(Shard* shard, Caller caller, pb::PublishRequest request);

// content.cc
Answer<pb::Outcome> set_layout(Shard* shard, Caller caller, pb::SetLayoutRequest request);
Status check_hold(const Shard& shard, SessionId session, const pb::Inode& inode,
                  pb::Hold::Mode needed);
Status check_not_lost(const pb::Inode& inode);
Status check_resident(const pb::Inode& inode);
void leave_lost_groups(Shard& shard, pb::Inode& inode);
Status replace_data(pb::Inode& inode, Edit& edit);
Status resize(Shard& shard, SessionId session, uint64_t size, pb::Inode& inode, Edit& edit);

// seal.cc
Answer<pb::SealReply> seal(Shard* shard, Caller caller, pb::SealRequest request);

// Not a key of the store. It puts the sessions that want to write a file in a queue.
inline constexpr char writer_queue_tag = 'w';

// holds.cc
// Recalls the holds that conflict with the mode. None for writing is granted while the guard lives.
Answer<std::unique_ptr<KeyLocks::Guard>> await_turn_to_write(Shard* shard, SessionId session,
                                                             InodeId id, pb::Hold::Mode mode);
Answer<pb::HoldReply> hold_open(Shard* shard, Caller caller, pb::Hold request);
Answer<pb::HoldReply> hold_write(Shard* shard, Caller caller, pb::Hold request);
Answer<pb::Empty> check_writers(Shard* shard, Caller caller, pb::InodeRequest request);
Answer<pb::ReclaimReply> reclaim(Shard* shard, Caller caller, pb::ReclaimRequest request);
Answer<pb::HeartbeatReply> heartbeat(Shard* shard, Caller caller, pb::HeartbeatRequest request);

}  // namespace weft::meta

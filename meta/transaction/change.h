#pragma once

#include "meta/store/edit.h"
#include "meta/transaction/key_locks.h"

// The steps that every namespace operation is made of, on one shard or on several.
namespace weft::meta {

inline constexpr uint32_t max_links = 65000;

// What must stay as it is from the change's check until its commit.
void add_claims(const pb::Change& change, Claims& claims);

// Checks the change and adds it to the edit. While its claims are held, what passed once passes.
Status apply(const pb::Change& change, Edit& edit);

// Makes the entry's name lead to `inode` (0 for nowhere), provided it is still as `old` says.
pb::Change set_entry(const pb::Entry& old, uint64_t inode, uint32_t type);
pb::Change add_entry(InodeId directory, const std::string& name, InodeId inode, uint32_t type);

// This one gives EXDEV unless the directory is of the inode's project.
pb::Change add_entry(InodeId directory, const std::string& name, const pb::Inode& inode);

pb::Change expect_entry(const pb::Entry& entry);
pb::Change relink(uint64_t inode, int delta, uint64_t moved_to = 0);

}  // namespace weft::meta

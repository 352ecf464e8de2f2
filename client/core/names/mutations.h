#pragma once

#include <set>

#include "client/core/file/file.h"

namespace weft::client {

// Changes the namespace, and keeps the cache and the open files in step with each change.
class Mutations : Pinned {
 public:
  struct Created {
    Attributes attributes;
    FileRef file;  // If it was to be opened.
  };

  explicit Mutations(Client& client) : client_(client) {}

  // The request for a new inode in that directory, for the caller to complete.
  Task<Result<pb::CreateRequest>> draft(InodeId directory, std::string name, Creator creator,
                                        uint32_t mode);
  Task<Result<Created>> create(pb::CreateRequest request, bool open = false);

  // A recall of a new file's hold can overtake the reply that grants it, and must wait for that.
  Task<> await_create(uint64_t token);

  Task<Status> link(InodeId inode, InodeId directory, std::string name);
  Task<Status> remove(InodeId directory, std::string name, bool is_directory);
  Task<Status> rename(pb::RenameRequest request);

  Task<Status> set_attributes(pb::SetAttributesRequest request);
  Task<Status> set_xattr(pb::SetXattrRequest request);
  Task<Status> set_layout(InodeId inode, pb::LayoutSpec layout);
  Task<Status> sync_directory(InodeId directory);

  // Sends a change to its inode's home, as it is. For open files, which order their own changes.
  template <class Request>
  Task<Result<pb::Outcome>> send(method::Mutation<Request> method, Request request);

 private:
  template <class Request>
  Task<Result<pb::Outcome>> send_by_name(method::Mutation<Request> method, Request request);
  template <class Request>
  Task<Status> relink(method::Mutation<Request> method, Request request);
  Task<> take_outcome(const Result<pb::Outcome>& outcome, uint64_t token);
  void keep_or_release(const pb::Outcome& outcome, uint64_t token);

  Client& client_;
  std::set<uint64_t> creating_;
  WaitQueue created_;
};

}  // namespace weft::client

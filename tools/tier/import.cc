// Shows a prefix as a directory, a page of the listing at a time. It keeps nothing between pages.
#include "common/layout/content.h"
#include "tools/tier/rules.h"
#include "tools/tier/site.h"

namespace weft::tier {
namespace {

constexpr size_t width = 32;
constexpr uint32_t import_umask = 022;

// The keys that are taken on at once could all be refused, and the reply must hold them.
constexpr size_t refusal_room = 40 * kib;
constexpr size_t room_per_cause = 128;

Task<Result<s3::Page>> list(Site* site, const pb::Attachment& attachment, s3::ListRequest request) {
  request.prefix.bucket = attachment.bucket();
  return site->stores.ask(attachment.store(),
                          [request](s3::Client& client) { return client.list(request); });
}

pb::Time time_of(WallTime time) {
  pb::Time converted;
  converted.set_seconds(std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count());
  return converted;
}

// In here, EINVAL is what is wrong with one key. Any other failure ends the import.
class Importer : Pinned {
 public:
  Importer(Site& site, client::InodeRef top, s3::Page page)
      : site_(site), top_(std::move(top)), page_(std::move(page)) {
    for (const s3::Object& object : page_.objects) keys_.insert(object.key);
  }

  Task<Result<pb::ImportReply>> run();

 private:
  struct Directory {
    Mutex making;
    std::optional<Result<InodeId>> id;
  };

  Task<Status> take(const s3::Object* object, Semaphore::Permit turn);
  Task<Status> place(const s3::Object& object);
  Task<Result<bool>> has_keys_below(std::string key);
  Task<Result<InodeId>> directory(std::string_view path);
  Task<Result<InodeId>> make_directory(std::string_view path);
  Task<Status> make_file(std::string_view path, const s3::Object& object);
  Task<Result<pb::CreateRequest>> draft(std::string_view path, uint32_t mode);

  Site& site_;
  client::InodeRef top_;
  s3::Page page_;
  std::set<std::string_view> keys_;
  std::map<std::string_view, Directory> directories_;
  pb::ImportReply reply_;
  bool failed_ = false;
};

Task<Result<pb::ImportReply>> Importer::run() {
  const std::vector<s3::Object>& objects = page_.objects;
  Semaphore window(width);
  for (size_t next = 0; next < objects.size();) {
    const size_t first = next;
    TaskGroup takes;
    for (size_t used = reply_.ByteSizeLong(); next < objects.size() && !failed_; ++next) {
      used += objects[next].key.size() + room_per_cause;
      if (used > refusal_room) break;
      takes.start(take(&objects[next], co_await window.acquire()));
    }
    WEFT_CO_TRY(co_await takes.join());
    if (next > first) continue;
    if (next == 0) co_return fail(EPROTO, "the store lists a key that is far too long");
    reply_.mutable_next()->set_after(objects[next - 1].key);
    co_return reply_;
  }
  if (!page_.next.empty()) reply_.mutable_next()->set_token(page_.next);
  co_return reply_;
}

Task<Status> Importer::take(const s3::Object* object, Semaphore::Permit /*turn*/) {
  const Status placed = co_await place(*object);
  if (!placed.failed_with(EINVAL)) {
    failed_ |= !placed;
    if (placed) co_return {};
    co_return fail(placed.error().code, "at the key {}: {}", object->key, placed.error().message());
  }
  pb::ImportReply::Refusal& refusal = *reply_.add_refusals();
  refusal.set_key(object->key);
  refusal.set_cause(placed.error().message().substr(0, room_per_cause - 16));
  co_return {};
}

Task<Status> Importer::place(const s3::Object& object) {
  WEFT_CO_ASSIGN(const KeyPath path,
                 path_of_key(top_->attachment().prefix(), object.key, object.size));
  if (path.is_directory) co_return co_await status_of(directory(path.path));
  WEFT_CO_ASSIGN(const bool shadowed, co_await has_keys_below(object.key));
  if (shadowed) co_return fail(EINVAL, "other keys make it a directory");
  co_return co_await make_file(path.path, object);
}

// They come later in the listing, so only for a few keys can they lie past this page.
Task<Result<bool>> Importer::has_keys_below(std::string key) {
  key += '/';
  if (const auto later = keys_.lower_bound(key); later != keys_.end()) {
    co_return later->starts_with(key);
  }
  s3::ListRequest request;
  request.prefix.key = key;
  request.limit = 1;
  for (bool more = !page_.next.empty(); more; more = !request.next.empty()) {
    WEFT_CO_ASSIGN(const s3::Page below, co_await list(&site_, top_->attachment(), request));
    if (!below.objects.empty()) co_return true;
    request.next = below.next;
  }
  co_return false;
}

Task<Result<InodeId>> Importer::directory(std::string_view path) {
  if (path.empty()) co_return InodeId{top_->id()};
  Directory& known = directories_[path];
  const auto turn = co_await known.making.acquire();
  if (!known.id) known.id = co_await make_directory(path);
  co_return *known.id;
}

// What is made belongs to the attached directory's owner, and is no more open than that directory.
Task<Result<pb::CreateRequest>> Importer::draft(std::string_view path, uint32_t mode) {
  const size_t slash = path.rfind('/');
  const bool at_top = slash == std::string_view::npos;
  WEFT_CO_ASSIGN(const InodeId parent, co_await directory(path.substr(0, at_top ? 0 : slash)));
  const client::Creator owner{.uid = top_->uid(), .gid = top_->gid(), .umask = import_umask};
  co_return co_await site_.client.mutations.draft(
      parent, std::string(path.substr(at_top ? 0 : slash + 1)), owner, mode);
}

Task<Result<InodeId>> Importer::make_directory(std::string_view path) {
  WEFT_CO_ASSIGN(const pb::CreateRequest request,
                 co_await draft(path, S_IFDIR | (top_->mode() & ACCESSPERMS)));
  const auto made = co_await site_.client.mutations.create(request);
  if (made) co_return InodeId{made->attributes.inode->id()};
  if (!made.failed_with(EEXIST)) co_return fail(made.error());
  WEFT_CO_ASSIGN(const auto found, co_await site_.client.metadata.lookup(
                                       InodeId{request.directory()}, request.name()));
  if (!S_ISDIR(found.inode->mode())) co_return fail(EINVAL, "a file is where it needs a directory");
  co_return InodeId{found.inode->id()};
}

Task<Status> Importer::make_file(std::string_view path, const s3::Object& object) {
  if (object.etag.empty()) co_return fail(EINVAL, "it has no ETag");
  WEFT_CO_ASSIGN(pb::CreateRequest request,
                 co_await draft(path, S_IFREG | (top_->mode() & DEFFILEMODE)));
  pb::Inode& inode = *request.mutable_inode();
  inode.set_size(object.size);
  *inode.mutable_mtime() = time_of(object.modified);
  *inode.mutable_object() = object_at(top_->attachment(), object.key);
  inode.mutable_object()->set_etag(object.etag);
  const auto made = co_await site_.client.mutations.create(request);
  if (made) {
    reply_.set_files(reply_.files() + 1);
    reply_.set_bytes(reply_.bytes() + object.size);
    co_return {};
  }
  if (!made.failed_with(EEXIST)) co_return fail(made.error());

  WEFT_CO_ASSIGN(const auto found, co_await site_.client.metadata.lookup(
                                       InodeId{request.directory()}, request.name()));
  const pb::ObjectCopy& had = found.inode->object();
  if (!has_same_key(had, inode.object())) co_return fail(EINVAL, "something else has its path");
  if (had.etag() != object.etag) {
    co_return fail(EINVAL, "it has changed since its file was made; remove the file to import it");
  }
  reply_.set_present(reply_.present() + 1);
  co_return {};
}

}  // namespace

Task<Status> probe_bucket(Site* site, pb::Attachment attachment) {
  s3::ListRequest request;
  request.prefix.key = attachment.prefix();
  request.limit = 1;
  return status_of(list(site, attachment, std::move(request)));
}

Task<Result<pb::ImportReply>> import_page(Site* site, pb::ImportRequest request) {
  WEFT_CO_ASSIGN(const client::InodeRef top,
                 co_await site->client.metadata.inode(InodeId{request.directory()}));
  if (!top->has_attachment()) co_return fail(ENOENT, "the directory is not attached to a bucket");
  s3::ListRequest listing;
  listing.prefix.key = top->attachment().prefix();
  listing.next = request.from().token();
  listing.start_after = request.from().after();
  WEFT_CO_ASSIGN(s3::Page page, co_await list(site, top->attachment(), std::move(listing)));
  Importer importer(*site, top, std::move(page));
  co_return co_await importer.run();
}

}  // namespace weft::tier

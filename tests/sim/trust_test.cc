// What the servers refuse to a node that does not hold itself to its key's limits.
#include <sys/stat.h>

#include <gmock/gmock.h>

#include "client/core/file/migration.h"
#include "common/layout/account.h"
#include "common/layout/checksum.h"
#include "common/layout/data_ref.h"
#include "common/proto/client_methods.h"
#include "common/proto/cluster_methods.h"
#include "common/proto/figures_methods.h"
#include "common/proto/quota_methods.h"
#include "common/proto/storage_methods.h"
#include "tests/sim/cluster.h"

namespace weft::sim {
namespace {

constexpr uint32_t user = 1000;

Task<Status> restripe(client::Client* client, InodeId inode) {
  pb::LayoutSpec layout;
  layout.add_extents()->set_stripe_size(2 * mib);
  WEFT_CO_ASSIGN(client::FileRef file, co_await client->files.open(inode));
  const auto migration = std::make_shared<client::Migration>(*client, std::move(file), layout);
  WEFT_CO_ASSIGN(const auto progress, co_await migration->step(mib));
  EXPECT_EQ(progress.state(), pb::MigrationProgress::MIGRATED);
  co_return {};
}

class Trust : public testing::Test {
 protected:
  // Calls targets as the holder of a key.
  struct Reach {
    [[nodiscard]] int read(const pb::Inode& inode, SessionId session = {}) const {
      pb::ReadRequest request;
      request.set_length(block_size);
      pb::ReadRangesRequest ranges;
      pb::ReadRangesRequest::Run& run = *ranges.add_runs();
      run.set_length(1);
      run.set_stride(1);
      run.set_count(1);
      const int code = call(method::read_small, inode, request, session);
      EXPECT_EQ(call(method::read_ranges_small, inode, ranges, session), code);
      // With a buffer, a refusal must come before anything is pushed into it.
      request.mutable_buffer()->set_key(1);
      if (code != 0) EXPECT_EQ(call(method::read, inode, request, session), code);
      return code;
    }

    [[nodiscard]] int write(const pb::Inode& inode, SessionId session = {}) const {
      pb::WriteRequest request;
      request.set_payload("X");
      request.set_length(1);
      std::array<uint64_t, 1> sums{};
      checksum_blocks(0, request.payload(), sums);
      request.add_checksums(sums[0]);
      return call(method::write, inode, request, session);
    }

    template <class Request, class Reply>
    [[nodiscard]] int call(Method<Request, Reply> method, const pb::Inode& inode, Request request,
                           SessionId session = {}) const {
      const GroupId group{inode.layout().extents(0).groups(0)};
      *request.mutable_data() = data_ref(inode, group, view->map());
      return errno_of(simulation->run(*process, view->call(method, group, request, {session})));
    }

    Simulation* simulation;
    Process* process;
    ClusterView* view;
  };

  Trust() { own(root_inode, 0, 0755); }

  Reach reach(const Key& key) {
    const auto [process, view] = cluster_.connect(key);
    return {&cluster_.simulation(), process, view};
  }

  void own(InodeId inode, uint32_t uid, uint32_t mode) {
    ASSERT_EQ(change(admin_, inode, uid, mode), 0);
  }

  static int change(Mount& mount, InodeId inode, std::optional<uint32_t> uid, uint32_t mode) {
    pb::SetAttributesRequest request;
    request.set_inode(raw(inode));
    request.set_mode(mode);
    if (uid) request.set_uid(*uid);
    if (uid) request.set_gid(*uid);
    return errno_of(mount.run(mount.client().mutations.set_attributes(request)));
  }

  InodeId directory(const Name& name, uint32_t uid, uint32_t mode) {
    const InodeId id = must(admin_.perform({.kind = Kind::mkdir, .name = name, .shard = 1}));
    own(id, uid, mode);
    return id;
  }

  pb::Inode file(const Name& name, uint32_t uid, uint32_t mode, bool striped = true) {
    Mount::File* open = must(admin_.create(name, striped));
    const InodeId id = open->id();
    EXPECT_TRUE(admin_.write(open, 0, "secret"));
    EXPECT_TRUE(admin_.close(open));
    own(id, uid, mode);
    return *must(admin_.stat(id)).inode;
  }

  static Key key_with(Rights rights) {
    rights.name = "limited";
    rights.serial = 2;
    return Key().client_key(rights);
  }

  // Makes the directory a project.
  Key key_confined_to(InodeId top) {
    pb::SetQuotaRequest request;
    request.set_directory(raw(top));
    const Reach server = reach(Key());
    const pb::Standing standing = must(cluster_.simulation().run(
        *server.process, server.view->call(method::set_quota, registry_shard, request)));
    cluster_.simulation().run_for(3s);
    return key_with({.root = top, .project = number_of(AccountId{standing.account()})});
  }

  Cluster cluster_{1, {.capability_life = 10s}};
  Mount& admin_ = cluster_.mount();
};

TEST_F(Trust, APassOpensOneFileForWhatItsCapabilitySaysUntilItExpires) {
  const pb::Inode other = file({root_inode, "other"}, 0, 0644);
  Mount::File* open = must(admin_.open(InodeId{file({root_inode, "file"}, 0, 0644).id()}));
  const pb::Grant reading = must(admin_.run(open->grant_reading()));
  const pb::Grant writing = must(admin_.run(open->grant_writing({})));
  const SessionId session{reading.session()};
  const Reach pass = reach(admin_.client().key.pass());

  EXPECT_EQ(pass.read(other, session), EACCES);
  EXPECT_EQ(pass.read(reading.inode(), session), 0);
  EXPECT_EQ(pass.write(reading.inode(), session), EACCES);
  EXPECT_EQ(pass.write(writing.inode(), SessionId{3}), EACCES) << "it would escape the fence";
  EXPECT_EQ(reach(key_with({}).pass()).read(reading.inode(), session), EACCES);

  const auto altered = [&](auto alter) {
    pb::Inode inode = reading.inode();
    alter(inode, *inode.mutable_capabilities()->mutable_from_mount());
    return std::pair(pass.read(inode, session), pass.write(inode, session));
  };
  const std::pair refused(EACCES, EACCES);
  EXPECT_EQ(altered([&](auto& inode, auto&) { inode.set_data_id(other.data_id()); }), refused);
  EXPECT_EQ(altered([](auto&, auto& capability) { capability.set_writable(true); }), refused);
  EXPECT_EQ(altered([](auto&, auto& capability) { capability.set_expires_unix_ms(0); }), refused);
  EXPECT_EQ(altered([](auto&, auto& capability) { (*capability.mutable_tag())[9] ^= 1; }), refused);
  EXPECT_EQ(must(admin_.read(open)), "secret");

  EXPECT_EQ(pass.write(writing.inode(), session), 0);
  cluster_.simulation().run_for(10s);
  EXPECT_EQ(pass.read(reading.inode(), session), ESTALE);
  EXPECT_EQ(pass.write(writing.inode(), session), ESTALE);
}

TEST_F(Trust, APassGetsNoSessionAndAClientKeyDoesNotAdminister) {
  const pb::Inode inode = file({root_inode, "file"}, 0, 0644);
  const Reach pass = reach(admin_.client().key.pass());
  Simulation& simulation = cluster_.simulation();
  EXPECT_EQ(errno_of(simulation.run(*pass.process, pass.view->call(method::open_session, ShardId{0},
                                                                   {}, {SessionId{3}}))),
            EACCES);
  EXPECT_EQ(pass.call(method::punch, inode, {}), EACCES);

  const Reach client = reach(key_with({}));
  EXPECT_EQ(client.call(method::cut, inode, {}), EACCES);
  const auto ask = [&](auto method, NodeId to) {
    return errno_of(simulation.run(*client.process, client.view->endpoint().call(method, to, {})));
  };
  const NodeId storage = node_id(Role::storage, 0);
  EXPECT_THAT((std::array{ask(method::announce, coordinator_node),
                          ask(method::edit_copies, coordinator_node), ask(method::fence, storage),
                          ask(method::delete_data, storage), ask(method::list_data, storage),
                          ask(method::scrub, storage)}),
              testing::Each(EACCES));
  const NodeId shard = shard_node(ShardId{0});
  EXPECT_THAT(
      (std::array{ask(method::allot, coordinator_node), ask(method::reshape, coordinator_node),
                  ask(method::set_quota, shard), ask(method::list_clients, shard),
                  ask(method::evict, shard), ask(method::client_figures, shard),
                  ask(method::get_loads, coordinator_node)}),
      testing::Each(EACCES));
  EXPECT_EQ(must(admin_.content_of({root_inode, "file"})), "secret");
}

TEST_F(Trust, AReadOnlyKeyChangesNothing) {
  const Name name{root_inode, "file"};
  const pb::Inode inode = file(name, user, 0666);
  const Key key = key_with({.read_only = true});
  Mount& node = cluster_.mount(key);
  EXPECT_EQ(must(node.content_of(name)), "secret");

  const Name other{root_inode, "other"};
  for (const Operation& operation :
       {Operation{Kind::create, other}, Operation{Kind::mkdir, other},
        Operation{Kind::unlink, name}, Operation{Kind::rename, name, other},
        Operation{.kind = Kind::link, .name = other, .inode = InodeId{inode.id()}}}) {
    EXPECT_EQ(errno_of(node.perform(operation)), EROFS) << raw(operation.kind);
  }
  EXPECT_EQ(change(node, InodeId{inode.id()}, std::nullopt, 0), EROFS);
  EXPECT_EQ(errno_of(node.write(must(node.open(InodeId{inode.id()})), 0, "X")), EROFS);
  EXPECT_EQ(errno_of(node.run(restripe(&node.client(), InodeId{inode.id()}))), EROFS);
  EXPECT_EQ(reach(key).write(inode), EROFS);
  EXPECT_EQ(reach(key).call(method::punch, inode, {}), EROFS);
  EXPECT_EQ(must(admin_.content_of(name)), "secret");
}

TEST_F(Trust, ASquashedNodeCannotReadOrChangeWhatIsRootsAlone) {
  const pb::Inode hidden = file({root_inode, "hidden"}, 0, 0600);
  const pb::Inode tiny = file({root_inode, "tiny"}, 0, 0600, false);
  const pb::Inode shown = file({root_inode, "shown"}, 0, 0644);
  const InodeId closed = directory({root_inode, "closed"}, 0, 0700);
  const Key key = key_with({.squash_root = true});
  Mount& node = cluster_.mount(key);
  const auto as_seen = [&](const pb::Inode& inode) {
    return *must(node.stat(InodeId{inode.id()})).inode;
  };

  EXPECT_FALSE(node.content_of({root_inode, "hidden"}));
  EXPECT_FALSE(node.content_of({root_inode, "tiny"}));
  EXPECT_EQ(as_seen(tiny).inline_data(), "");
  EXPECT_EQ(reach(key).read(hidden), EACCES);
  EXPECT_EQ(reach(key).read(as_seen(hidden)), EACCES);
  EXPECT_EQ(must(node.content_of({root_inode, "shown"})), "secret");
  EXPECT_EQ(reach(key).write(as_seen(shown)), EACCES);

  EXPECT_EQ(errno_of(node.lookup({closed, "any"})), EACCES);
  EXPECT_EQ(errno_of(node.run(node.client().metadata.list(closed, 0))), EACCES);
  EXPECT_EQ(errno_of(node.perform({Kind::create, {root_inode, "new"}})), EACCES);
  EXPECT_EQ(errno_of(node.perform({Kind::unlink, {root_inode, "shown"}})), EACCES);
  EXPECT_EQ(change(node, InodeId{hidden.id()}, std::nullopt, 0644), EPERM);
  EXPECT_EQ(errno_of(node.run(restripe(&node.client(), InodeId{shown.id()}))), EPERM);
}

TEST_F(Trust, ASquashedNodeMakesNothingForRoot) {
  const InodeId shared = directory({root_inode, "tmp"}, 0, 01777);
  file({shared, "roots"}, 0, 0666);
  Mount& node = cluster_.mount(key_with({.squash_root = true}));

  Mount::File* open = must(node.create({shared, "new"}, true));
  const InodeId id = open->id();
  EXPECT_EQ(std::pair(open->inode()->uid(), open->inode()->gid()), std::pair(nobody, nobody));
  ASSERT_TRUE(node.write(open, 0, "mine") && node.close(open));
  EXPECT_EQ(must(admin_.content_of({shared, "new"})), "mine");
  EXPECT_EQ(change(node, id, 0, 04755), EPERM);
  EXPECT_EQ(errno_of(node.perform({Kind::rename, {shared, "new"}, {shared, "roots"}})), EPERM);
  EXPECT_EQ(errno_of(node.perform({Kind::unlink, {shared, "roots"}})), EPERM);

  client::Mutations& mutations = node.client().mutations;
  const auto device = must(node.run(mutations.draft(shared, "disk", {}, S_IFBLK | 0666)));
  EXPECT_EQ(errno_of(node.run(mutations.create(device))), EPERM);
  pb::SetXattrRequest xattr;
  xattr.set_inode(raw(id));
  xattr.mutable_xattr()->set_name("security.capability");
  EXPECT_EQ(errno_of(node.run(mutations.set_xattr(xattr))), EPERM);
}

TEST_F(Trust, AConfinedNodeWorksInItsProjectOnEveryShard) {
  const InodeId top = directory({root_inode, "ours"}, user, 0777);
  const InodeId old{file({top, "old"}, user, 0666).id()};
  Mount& node = cluster_.mount(key_confined_to(top));

  const InodeId below = must(node.perform({.kind = Kind::mkdir, .name = {top, "d"}, .shard = 2}));
  Mount::File* open = must(node.create({below, "new"}, true));
  ASSERT_TRUE(node.write(open, 0, "mine") && node.close(open));
  EXPECT_EQ(errno_of(node.perform({Kind::rename, {below, "new"}, {top, "moved"}})), 0);
  EXPECT_EQ(errno_of(node.perform({Kind::rmdir, {top, "d"}})), 0);
  EXPECT_EQ(must(admin_.content_of({top, "moved"})), "mine");
  EXPECT_EQ(errno_of(node.run(restripe(&node.client(), old))), 0);
  EXPECT_EQ(must(node.content_of({top, "old"})), "secret");
}

TEST_F(Trust, AConfinedNodeReachesNothingOutsideEvenByItsNumber) {
  const InodeId top = directory({root_inode, "ours"}, user, 0777);
  const InodeId theirs = directory({root_inode, "theirs"}, user, 0777);
  const InodeId own_file{file({top, "file"}, user, 0666).id()};
  const Key key = key_confined_to(top);
  const AccountId other = project_account(key_confined_to(theirs).rights().project);
  Mount& node = cluster_.mount(key);
  const pb::Capabilities ours = must(node.stat(own_file)).inode->capabilities();

  for (const InodeId outside : {root_inode, theirs}) {
    const Name name{outside, "file"};
    pb::Inode inode = file(name, user, 0666);
    const InodeId id{inode.id()};
    *inode.mutable_capabilities() = ours;
    EXPECT_THAT(
        (std::array{errno_of(node.lookup(name)), errno_of(node.stat(id)), errno_of(node.open(id)),
                    errno_of(node.run(node.client().metadata.list(outside, 0))),
                    errno_of(node.perform({Kind::create, {outside, "new"}})),
                    errno_of(node.perform({Kind::unlink, name})),
                    errno_of(node.perform({Kind::rename, name, {top, "taken"}})),
                    errno_of(node.perform({Kind::rename, {top, "file"}, name})),
                    errno_of(node.perform({.kind = Kind::link, .name = {top, "l"}, .inode = id})),
                    change(node, id, std::nullopt, 0), reach(key).read(inode),
                    reach(key).write(inode)}),
        testing::Each(EACCES));
    EXPECT_EQ(must(admin_.content_of(name)), "secret");
  }
  EXPECT_EQ(errno_of(node.run(node.client().quotas.exact_standing(other))), EACCES);
}

TEST_F(Trust, ALimitedKeyCannotActInAnotherKeysSession) {
  const Reach other = reach(key_with({.read_only = true}));
  const SessionId session = admin_.client().session.id();
  pb::EndSessionRequest request;
  request.set_session(raw(session));
  for (const SessionId as : {session, SessionId{3}}) {
    EXPECT_EQ(
        errno_of(cluster_.simulation().run(
            *other.process, other.view->call(method::end_session, ShardId{0}, request, {as}))),
        EACCES);
  }
}

}  // namespace
}  // namespace weft::sim

#include <gmock/gmock.h>

#include "common/trust/key_file.h"
#include "tests/common/disk/scratch_dir.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::Not;

const Key server(Secret{1, 2, 3});

Key limited() {
  return server.client_key({.name = "vision",
                            .serial = 7,
                            .read_only = true,
                            .squash_root = true,
                            .root = InodeId{99},
                            .project = 5,
                            .expires = WallTime(2'000'000'000s)});
}

TEST(Keys, TheirTextKeepsEveryLimit) {
  const Key key = Key::parse(limited().pass().text()).value();
  EXPECT_EQ(key, limited().pass());
  const Rights& rights = key.rights();
  EXPECT_EQ(rights.level, Needs::pass);
  EXPECT_EQ(std::tuple(rights.name, rights.serial, rights.root, rights.project),
            std::tuple("vision", 7, InodeId{99}, 5));
  EXPECT_TRUE(rights.read_only && rights.squash_root);
  EXPECT_EQ(rights.expires, WallTime(2'000'000'000s));
  EXPECT_EQ(Key::parse(server.text())->rights().level, Needs::server_key);
}

// Keys that users have stored must go on working.
TEST(Keys, AClientKeyFollowsFromTheServerKeyAsItAlwaysHas) {
  EXPECT_EQ(limited().text(),
            "weft-key-1:CiD_zs0NAtpaaT2xjVC-u2cb8W8auweHhI72ta4IZQKKJxImCgZ2aXNpb24RBwAAAAAAAAAYA"
            "SABKWMAAAAAAAAAMAU4gNCs8w4aILa5z1Ly50qSKoUuUVYmwTw6eG8XgX7Qewpj91uvUZpuZ49HEw");
}

TEST(Keys, TheyAreReadAsEditorsSaveThem) {
  const std::string text = limited().text();
  for (const std::string& saved : {"\xef\xbb\xbf" + text + "\r\n", "# Ours.\n  " + text + " \n\n",
                                   text.substr(0, 40) + "\n" + text.substr(40)}) {
    EXPECT_EQ(Key::parse(saved).value_or(Key()), limited()) << saved;
  }
}

TEST(Keys, ASlipIsRefusedWithoutShowingTheKey) {
  const std::string text = limited().text();
  for (size_t i = 0; i < text.size(); ++i) {
    std::string changed = text;
    changed[i] = text[i] == 'A' ? 'Q' : 'A';
    const auto key = Key::parse(changed);
    ASSERT_FALSE(key) << i;
    EXPECT_THAT(key.error().cause, Not(HasSubstr(text.substr(16, 8))));
    EXPECT_FALSE(Key::parse(text.substr(0, i))) << i;
  }
}

TEST(Keys, ALimitThatIsNotKnownIsNotOverlooked) {
  const auto key = server.client_key_with(limited().claims() + "\x78\x01");
  ASSERT_FALSE(key);
  EXPECT_THAT(key.error().cause, HasSubstr("upgrade weft"));
}

TEST(KeyFiles, TheyArePrivateAndNeverReplaced) {
  const ScratchDir dir;
  const std::string folder = dir.path() + "/keys";
  ASSERT_TRUE(create_keys(folder));
  const Key first = find_server_key(folder).value();
  EXPECT_NE(first, Key());
  ASSERT_TRUE(create_keys(folder));
  EXPECT_EQ(find_strongest_key(folder).value(), first);
  EXPECT_EQ(find_client_key(folder).value(), as_client_key(first).value());

  const std::string path = folder + "/server.key";
  EXPECT_TRUE(write_key(path, server).failed_with(EEXIST));
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
  std::filesystem::permissions(path, perms::others_read, std::filesystem::perm_options::add);
  EXPECT_THAT(find_server_key(folder).error().cause, HasSubstr("open to every user"));
}

TEST(KeyFiles, AClientKeyNeitherServesNorGetsANewServerKeyBesideIt) {
  const ScratchDir dir;
  ASSERT_TRUE(write_key(dir.path() + "/client.key", limited()));
  EXPECT_TRUE(create_keys(dir.path()).failed_with(ENOENT));
  EXPECT_EQ(find_strongest_key(dir.path()).value(), limited());
  ASSERT_TRUE(write_key(dir.path() + "/server.key", limited()));
  EXPECT_THAT(find_server_key(dir.path()).error().cause, HasSubstr("is a client key"));
}

}  // namespace
}  // namespace weft

#include "common/config/config.h"

#include <fstream>
#include <sstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/config/ip_network.h"
#include "common/config/quantity.h"
#include "common/config/settings_table.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* path = "/no/such/cluster.toml";

// 16 lines.
const std::string sample = R"(format_version = 1
cluster = "lab"
[coordinator]
listen = "node0:7400"  # Fixed.
dir = "data/coordinator"
[[meta]]
id = 1
dir = "/nvme/meta1/"
[[meta]]
id = 0
dir = "../meta0"
[[storage]]
id = 3
listen = "[::1]:7403"
targets = [{ id = 7, dir = "t7", pools = ["fast", "all"] },
           { id = 8, dir = "t8" }]
)";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string complaint(const std::string& text) {
  const Result<Config> config = parse_config(text, path);
  return config ? "accepted" : config.error().cause;
}

std::string complaint(std::string_view from, std::string_view to) {
  return complaint(replaced(sample, from, to));
}

TEST(Config, ServicesAreSortedAndDirsAreRelativeToTheFile) {
  const Config config = parse_config(sample, path).value();
  EXPECT_EQ(config.cluster, "lab");
  EXPECT_EQ(config.provider, "auto");
  EXPECT_EQ(config.coordinators.at(0).dir, "/no/such/data/coordinator");
  EXPECT_EQ(config.meta.at(0).dir, "/no/meta0");
  EXPECT_EQ(config.meta.at(1).dir, "/nvme/meta1");
  EXPECT_EQ(config.storage.at(0).listen, "[::1]:7403");
  EXPECT_THAT(config.storage.at(0).targets.at(0).pools, ElementsAre("fast", "all"));
  EXPECT_EQ(config.storage.at(0).targets.at(1).id, TargetId{8});
}

TEST(Config, ByteOrderMarkAndCarriageReturnsChangeNothing) {
  const std::string windows = "\xEF\xBB\xBF" + replaced(sample, "\n", "\r\n");
  EXPECT_EQ(format_config(parse_config(windows, path).value()),
            format_config(parse_config(sample, path).value()));
}

TEST(Config, WhatIsWrittenReadsBackWithTheCommentedDefaultsToo) {
  Config config = parse_config(sample, path).value();
  config.coordinators.at(0).dir = R"(/a "quoted\ dir)";
  const std::string text = format_config(config);
  EXPECT_EQ(format_config(parse_config(text, path).value()), text);

  const size_t settings = text.find("# [settings]");
  const Config uncommented =
      parse_config(text.substr(0, settings) + replaced(text.substr(settings), "# ", ""), path)
          .value();
  for (const Setting& setting : all_settings()) {
    EXPECT_EQ(setting.get(uncommented.settings), setting.get(Settings{})) << setting.key;
  }
}

TEST(Config, SettingsTakeDottedKeysOrTables) {
  const std::string text = sample + R"([settings]
deadline = "1.5 min"
meta.sync = "always"
meta.split_entries = 16
[settings.client]
buffers = "32m"
read_ahead = 65536
)";
  const Settings settings = parse_config(text, path).value().settings;
  EXPECT_EQ(settings.deadline, 90s);
  EXPECT_EQ(settings.meta_sync, SyncMode::always);
  EXPECT_EQ(settings.split_entries, 16U);
  EXPECT_EQ(settings.client_buffers, 32 * mib);
  EXPECT_EQ(settings.read_ahead, 64 * kib);
  EXPECT_EQ(settings.lease, Settings{}.lease);
}

TEST(Config, UnknownKeyGetsItsLineAndTheNearestKey) {
  EXPECT_EQ(complaint("listen = \"node0", "lisen = \"node0"),
            R"(/no/such/cluster.toml:4: coordinator.lisen: unknown key; did you mean "listen"?)");
  EXPECT_THAT(complaint(sample + "[settings]\nclient_buffers = 1\n"),
              HasSubstr(R"(:18: settings.client_buffers: unknown key; did you mean "client.buf)"));
  EXPECT_THAT(complaint(sample + "colour = 1\n"),
              HasSubstr("keys here are id, host, listen, targets"));
}

TEST(Config, BadSettingGetsItsLineAndWhatItTakes) {
  const auto with = [](const char* line) { return complaint(sample + "[settings]\n" + line); };
  EXPECT_THAT(with("client.buffers = '1M'"),
              HasSubstr(":18: settings.client.buffers: it takes 16 MiB to 64 GiB"));
  EXPECT_THAT(with("client.buffers = 64M"), HasSubstr("in plain quotes"));
  EXPECT_THAT(with("meta.sync = 'never'"), HasSubstr("fsync or always"));
  EXPECT_THAT(with("meta.split_entries = 15"), HasSubstr("from 16 to 65536"));
  EXPECT_THAT(with("deadline = 20"), HasSubstr("with a unit"));
  EXPECT_THAT(with("lease = '11s'"), HasSubstr("at least twice the lease"));
  EXPECT_EQ(with("lease = '10s'"), "accepted");
}

TEST(Config, WhatTwoServicesClaimIsRefused) {
  EXPECT_THAT(complaint("id = 0", "id = 1"), HasSubstr("server 1 is already used on line 7"));
  EXPECT_THAT(complaint("id = 8", "id = 7"), HasSubstr("target 7 is already used"));
  EXPECT_THAT(complaint("\"t8\"", "\"./x/../t7/\""), HasSubstr("/no/such/t7 is already used"));
  EXPECT_THAT(complaint("[::1]:7403", "node0:7400"), HasSubstr("already used on line 4"));
}

TEST(Config, MetricsAddressesReadBackAndOnlyANamedHostsAreClaimed) {
  const auto with = [](const std::string& address) {
    const std::string line = fmt::format("metrics = '{}'\n", address);
    return replaced(sample, "[[meta]]\n", line + "[[meta]]\n") + line + "[mount]\n" + line;
  };
  const Config config =
      parse_config(format_config(*parse_config(with("*:9470"), path)), path).value();
  EXPECT_THAT((std::array{config.coordinators.at(0).metrics, config.meta.at(1).metrics,
                          config.storage.at(0).metrics, config.mount_metrics}),
              testing::Each("*:9470"));
  EXPECT_EQ(config.meta.at(0).metrics, "");
  EXPECT_THAT(complaint(with("node0:7400")), HasSubstr("already used on line 4"));
  EXPECT_THAT(complaint(with("9470")),
              HasSubstr(R"(:6: coordinator.metrics: "9470" is not a host)"));
  EXPECT_THAT(complaint(sample + "[settings]\nlog.level = 'off'"),
              HasSubstr("info, warning or error"));
}

// The sample without its servers, and with two hosts' own.
TEST(Config, ServersThatNameTheirHostsMayBeSomeOfTheClusters) {
  std::string text = sample.substr(0, sample.find("[[meta]]"));
  EXPECT_TRUE(parse_config(text, path)->is_partial());
  EXPECT_FALSE(parse_config(sample, path)->is_partial());
  text += "[settings]\ncopies = 2\n[pools.elsewhere]\ncopies = 3\n";
  text += format_server({.id = 4, .host = "a", .shard = ShardId{2}, .listen = "*:9", .dir = "/m"});
  text += format_server({.id = 1, .host = "b", .listen = "*:9", .targets = {{.dir = "/m"}}});
  const Config config = parse_config(text, path).value();
  EXPECT_EQ(config.copies_of(ShardId{2}), 2U);
  EXPECT_EQ(config.pool_copies.at("elsewhere"), 3U);
  EXPECT_EQ(config.storage.at(0).host, "b");
  EXPECT_THAT(complaint(replaced(text, "\"b\"", "\"a\"")), HasSubstr("*:9 on a is already used"));
  EXPECT_THAT(complaint("node0:7400", "*:7400"), HasSubstr("needs a host"));
  EXPECT_THAT(complaint(replaced(sample, R"("fast", "all")", "") + "[pools.fast]"),
              HasSubstr("pools.fast: unknown key"));
}

TEST(Config, NetworksHoldTheAddressesWithTheirPrefix) {
  const IpNetwork four = IpNetwork::parse("10.1.2.3/23").value();
  EXPECT_TRUE(four.contains("10.1.3.255"));
  EXPECT_FALSE(four.contains("10.1.4.0"));
  EXPECT_FALSE(four.contains("a01:200::"));
  EXPECT_TRUE(IpNetwork::parse("fd00:1::/32")->contains("fd00:1:2::9"));
  EXPECT_FALSE(IpNetwork::parse("fd00:1::/33")->contains("fd00:1:8000::9"));
  for (const std::string bad : {"10.1.0.0", "10.1/16", "10.1.0.0/33", "::/129", "eth0", "/8"}) {
    EXPECT_THAT(complaint("networks = ['" + bad + "']\n" + sample), HasSubstr(":1: networks: "));
  }
}

TEST(Config, AStorageServerHasAPortForEachTarget) {
  EXPECT_EQ(parse_config(sample, path)->storage.at(0).listen_of(1), "[::1]:7404");
  EXPECT_EQ(parse_config(replaced(sample, ":7403", ":0"), path)->storage.at(0).listen_of(1),
            "[::1]:0");
  EXPECT_THAT(complaint("[::1]:7403", "node0:7399"),
              HasSubstr("node0:7400 is already used on line 4; a storage server has a port for"));
  EXPECT_THAT(complaint(":7403", ":65535"), HasSubstr("ports end at 65535"));
}

TEST(Config, ReactorsFollowTheCoresUnlessTheyAreSet) {
  for (const size_t cores : {1, 2, 3}) {
    EXPECT_EQ(storage_reactors({}, cores, 8), 1U);
    EXPECT_EQ(client_reactors({}, cores), 1U);
  }
  EXPECT_EQ(storage_reactors({}, 8, 12), 4U);
  EXPECT_EQ(storage_reactors({}, 128, 12), 12U);
  EXPECT_EQ(client_reactors({}, 128), 8U);
  EXPECT_EQ(storage_reactors({}, 2, 12, 2), 2U);
  EXPECT_EQ(client_reactors({}, 2, 2), 3U);
  EXPECT_EQ(storage_reactors({.storage_reactors = 5}, 2, 3), 3U);
  EXPECT_EQ(client_reactors({.client_reactors = 12}, 2), 12U);
}

TEST(Config, IncompleteClusterIsRefused) {
  EXPECT_THAT(complaint("id = 1", "id = 2"), HasSubstr("without gaps"));
  EXPECT_THAT(complaint("node0:7400", "node0:0"), HasSubstr("fixed port"));
  EXPECT_THAT(complaint("node0:7400", "node0"), HasSubstr("not a host and a port"));
  EXPECT_THAT(complaint("node0:7400", "node0:70000"), HasSubstr("from 0 to 65535"));
  EXPECT_THAT(complaint("dir = \"../meta0\"", ""), HasSubstr(":9: meta.dir: it is missing"));
  EXPECT_THAT(complaint("[[storage]]", "[storage]"), HasSubstr("write it as [[storage]]"));
  EXPECT_THAT(complaint(""), HasSubstr("cluster.toml:1: format_version: it is missing"));
}

TEST(Config, NewerVersionIsRefusedBeforeItsKeys) {
  EXPECT_THAT(complaint("format_version = 1", "format_version = 2\nnovelty = 1"),
              HasSubstr("upgrade weft"));
}

TEST(Config, OversizedOrBinaryInputIsRefused) {
  EXPECT_TRUE(load_config("/dev/zero").failed_with(EFBIG));
  EXPECT_THAT(complaint(std::string("\xFF\xFEx\0", 4)), HasSubstr("UTF-16"));
  EXPECT_THAT(complaint(replaced(std::string(100000, 'a'), "a", "a.") + "a = 1"),
              HasSubstr("line is longer"));
}

TEST(Config, MovingTheCoordinatorKeepsTheRestOfTheFile) {
  const std::string comment = "# Was node0:7400.\n";
  EXPECT_EQ(with_coordinator_at(comment + sample, path, 0, "node0:9").value(),
            comment + replaced(sample, "node0:7400", "node0:9"));
}

// In place of the sample's lines 3 to 5.
const std::string with_etcd = replaced(sample, "[coordinator]\n", R"([etcd]
endpoints = ["https://e0:2379/", "[::1]:2379"]
ca = "tls/ca.pem"
cert = "/c.pem"
key = "/k.pem"
[[coordinator]]
id = 1
listen = "node1:7400"
dir = "c1"
[[coordinator]]
id = 0
)");

TEST(Config, SeveralCoordinatorsAndEtcdReadBack) {
  const std::string member = "[[etcd.members]]\nid = 2\nlisten = 'a:1'\npeer = 'a:2'\ndir = 'e'\n";
  const std::string text = format_config(parse_config(with_etcd + member, path).value());
  const Config config = parse_config(text, path).value();
  EXPECT_THAT(config.coordinator_addresses(), ElementsAre("node0:7400", "node1:7400"));
  const Config::Etcd etcd = config.etcd.value_or(Config::Etcd());
  EXPECT_THAT(etcd.endpoints, ElementsAre("https://e0:2379", "https://[::1]:2379"));
  EXPECT_EQ(etcd.ca, "/no/such/tls/ca.pem");
  EXPECT_EQ(etcd.key, "/k.pem");
  EXPECT_EQ(etcd.members.at(0).peer, "a:2");
  EXPECT_EQ(with_coordinator_at(with_etcd, path, 0, "node0:9").value(),
            replaced(with_etcd, "node0:7400", "node0:9"));
}

TEST(Config, BadCoordinatorsAndEtcdAreRefused) {
  const auto with = [](std::string_view from, std::string_view to) {
    return complaint(replaced(with_etcd, from, to));
  };
  EXPECT_THAT(complaint(with_etcd.substr(0, with_etcd.find("[etcd]")) +
                        with_etcd.substr(with_etcd.find("[[coordinator]]"))),
              HasSubstr("need [etcd]"));
  EXPECT_THAT(with("id = 1\nlisten", "id = 2\nlisten"), HasSubstr("without gaps"));
  EXPECT_THAT(with("id = 1\nlisten", "id = 0\nlisten"), HasSubstr("coordinator 0 is already"));
  EXPECT_THAT(with("id = 1\nlisten", "listen"), HasSubstr("coordinator.id: it is missing"));
  EXPECT_THAT(with("key = \"/k.pem\"", ""), HasSubstr(":6: etcd.cert: cert and key go together"));
  EXPECT_THAT(with("https://e0", "http://e0"), HasSubstr("would not use the TLS files"));
  EXPECT_THAT(with("[::1]:2379", "e0:2379"), HasSubstr("https://e0:2379 is already used"));
  for (const char* bad : {"e1", "e1:0", "ftp://e1:1", "e1:1/v3", "user@e1:1", "e1:1,e2:1", ""}) {
    EXPECT_THAT(with("[::1]:2379", bad), HasSubstr("is not one endpoint")) << bad;
  }
}

TEST(Config, ReferencePageHoldsTheTableOfSettings) {
  std::ostringstream page;
  page << std::ifstream(CONFIGURATION_PAGE).rdbuf();
  EXPECT_TRUE(page.str().contains("\n\n" + settings_reference() + "\n"))
      << "docs/configuration.md should have this table:\n"
      << settings_reference();
}

TEST(Quantity, SizesTakeEverySpellingOfTheirUnit) {
  for (const char* text :
       {"4M", "4m", "4 MiB", "4\u00A0MiB", "4MB", "4Mi", " 4096k ", "4194304", "4194304 B"}) {
    EXPECT_EQ(parse_size(text).value_or(0), 4 * mib) << text;
  }
  EXPECT_EQ(parse_size("1.5G").value_or(0), 1536 * mib);
  for (const char* text : {"", "M", "-1", "4x", "4MM", "1.5", "1,5G", "1.2.3M", "8E", "0x10",
                           "99999999999999999999999"}) {
    EXPECT_TRUE(parse_size(text).failed_with(EINVAL)) << text;
  }
}

TEST(Quantity, FormattedValuesParseBack) {
  for (const uint64_t bytes : {uint64_t{0}, uint64_t{1000}, 1536 * kib, gib << 30}) {
    EXPECT_EQ(parse_size(format_size(bytes)).value(), bytes);
  }
  for (const Duration time :
       std::initializer_list<Duration>{1ns, 1500ms, 90s, 2min, 24h, Duration::max()}) {
    EXPECT_EQ(parse_duration(format_duration(time)).value(), time);
  }
  EXPECT_EQ(format_rounded_size(1536 * mib), "1.5 GiB");
  EXPECT_EQ(format_rounded_size(UINT64_MAX), "16.0 EiB");
}

}  // namespace
}  // namespace weft

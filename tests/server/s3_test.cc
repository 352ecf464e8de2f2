#include <array>

#include <gmock/gmock.h>

#include "server/object/session.h"

namespace weft::s3 {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using Texts = std::map<std::string, std::string>;

TEST(S3Location, KeepsTheKeyAsItIs) {
  EXPECT_EQ(parse_location("s3://b").value(), (Location{"b", ""}));
  EXPECT_EQ(parse_location("S3://b//a %41+/../").value(), (Location{"b", "/a %41+/../"}));
  for (const char* bad :
       {"", "b/key", "s3://", "s3:///key", "s3://../key", "s3://a b", "s3://id:hush@b"}) {
    const Result<Location> location = parse_location(bad);
    ASSERT_TRUE(location.failed_with(EINVAL)) << bad;
    EXPECT_THAT(location.error().cause, Not(HasSubstr("hush")));
  }
  EXPECT_FALSE(parse_location("s3://b/" + std::string(max_key_size + 1, 'k')));
}

TEST(S3Parts, GrowSoThatTenThousandAreEnough) {
  EXPECT_EQ(part_size_for(0, 1).value(), min_part_size);
  EXPECT_EQ(part_size_for(8 * mib * max_parts, 8 * mib).value(), 8 * mib);
  EXPECT_EQ(part_size_for(8 * mib * max_parts + 1, 8 * mib, 4 * mib).value(), 12 * mib);
  EXPECT_TRUE(part_size_for(max_part_size * max_parts + 1, mib).failed_with(EFBIG));
  EXPECT_TRUE(part_size_for(UINT64_MAX, mib).failed_with(EFBIG));
}

TEST(S3Backoff, DoublesUpToItsBoundWithJitter) {
  const Options options;
  EXPECT_EQ(backoff(options, 1, 0), 100ms);
  EXPECT_EQ(backoff(options, 3, 0), 400ms);
  EXPECT_EQ(backoff(options, 3, Duration(200ms).count()), 200ms);
  EXPECT_EQ(backoff(options, UINT32_MAX, 0), options.max_backoff);
}

SignedRequest signed_get(const Location& location, const Profile& profile,
                         const std::string& region) {
  Request request{.method = "GET", .location = location};
  EXPECT_TRUE(add_digest(request, profile.credentials));
  return sign(request, profile, region, {}).value();
}

TEST(S3Request, IsAddressedAsTheStoreExpects) {
  EXPECT_EQ(signed_get({"b", "/a +%é/../"}, {}, "eu-west-1").url,
            "https://b.s3.eu-west-1.amazonaws.com//a%20%2B%25%C3%A9/../");
  EXPECT_EQ(signed_get({"a.b", "k"}, {}, "cn-north-1").url,
            "https://s3.cn-north-1.amazonaws.com.cn/a.b/k");
  EXPECT_EQ(signed_get({"b", "k"}, {}, "eusc-de-east-1").url,
            "https://b.s3.eusc-de-east-1.amazonaws.eu/k");
  EXPECT_EQ(signed_get({"b", ""}, {.endpoint = "http://h:9"}, "r").url, "http://h:9/b");
  EXPECT_EQ(
      signed_get({"b", ""}, {.endpoint = "http://h:9", .addressing = Addressing::virtual_host}, "r")
          .url,
      "http://b.h:9/");
  EXPECT_FALSE(signed_get({"b", "k"}, {}, "r").headers.contains("authorization"));
}

TEST(S3Request, IsSignedAsInAwsOwnExample) {
  const Profile profile{
      .credentials = {.key_id = "EXAMPLE", .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"},
      .endpoint = "https://s3.amazonaws.com",
      .addressing = Addressing::virtual_host};
  Request request{.method = "GET",
                  .location = {"examplebucket", "test.txt"},
                  .headers = {{"range", "bytes=0-9"}}};
  ASSERT_TRUE(add_digest(request, profile.credentials));
  const WallTime time = parse_http_time("Fri, 24 May 2013 00:00:00 GMT").value();
  EXPECT_THAT(sign(request, profile, "us-east-1", time).value().headers.at("authorization"),
              EndsWith("f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"));
}

Result<Profile> profile_of(Texts variables, Texts contents, const Overrides& overrides = {}) {
  variables["HOME"] = "/h";
  return load_profile(overrides, {.variable = [&](const char* name) { return variables[name]; },
                                  .file = [&](const std::string& path) -> Result<std::string> {
                                    if (!contents.contains(path)) return fail(ENOENT);
                                    return contents[path];
                                  }});
}

const Texts files{
    {"/h/.aws/credentials",
     "\xef\xbb\xbf; mine\r\n[default]\r\naws_access_key_id=d\r\naws_secret_access_key=ds\r\n\r\n"
     " [ job ] # note\r\n  AWS_ACCESS_KEY_ID = \"j\"  # note\r\n"
     "  aws_session_token =\r\n  aws_secret_access_key\t: a#b=="},
    {"/h/.aws/config",
     "[profile job]\nregion = eu-west-1\nservices = lab\ns3 =\n  region = no\n"
     "  addressing_style = path\nca_bundle = /ca\nendpoint_url = http://general\n"
     "[services lab]\ns3 =\n  endpoint_url = HTTPS://Lab:443/\n"
     "[profile role]\nrole_arn = r\nsource_profile = default\n"}};

TEST(S3Profile, ReadsFilesAsPeopleTypeThem) {
  const Profile profile = profile_of({{"AWS_PROFILE", "job"}}, files).value();
  EXPECT_EQ(profile.credentials, (Credentials{"j", "a#b==", "", "[job] in /h/.aws/credentials"}));
  EXPECT_EQ(profile.region, "eu-west-1");
  EXPECT_EQ(profile.endpoint, "https://lab");
  EXPECT_EQ(profile.addressing, Addressing::path);
  EXPECT_EQ(profile.ca_bundle, "/ca");
}

TEST(S3Profile, TakesOverridesThenVariablesThenFiles) {
  const Texts variables{{"AWS_ACCESS_KEY_ID", "v"},         {"AWS_SECRET_ACCESS_KEY", "vs\r"},
                        {"AWS_SESSION_TOKEN", "t"},         {"AWS_PROFILE", "job"},
                        {"AWS_ENDPOINT_URL", "http://any"}, {"AWS_ENDPOINT_URL_S3", "http://s3"}};
  EXPECT_EQ(profile_of({}, files).value().credentials.key_id, "d");
  const Profile by_variables = profile_of(variables, files).value();
  EXPECT_EQ(by_variables.credentials.secret, "vs");
  EXPECT_EQ(by_variables.endpoint, "http://s3");
  const Profile overridden =
      profile_of(variables, files, {.endpoint = "http://mine", .profile = "default"}).value();
  EXPECT_EQ(overridden.credentials.key_id, "d");
  EXPECT_EQ(overridden.credentials.token, "");
  EXPECT_EQ(overridden.endpoint, "http://mine");
  EXPECT_EQ(profile_of(variables, files, {.anonymous = true}).value().credentials, Credentials{});
}

TEST(S3Profile, TakesASessionTokenByItsOlderName) {
  const Texts variables{
      {"AWS_ACCESS_KEY_ID", "v"}, {"AWS_SECRET_ACCESS_KEY", "s"}, {"AWS_SECURITY_TOKEN", "t"}};
  EXPECT_EQ(profile_of(variables, {}).value().credentials.token, "t");
  const Texts file{{"/h/.aws/credentials",
                    "[default]\naws_access_key_id=d\naws_secret_access_key=s\n"
                    "aws_security_token=u"}};
  EXPECT_EQ(profile_of({}, file).value().credentials.token, "u");
}

TEST(S3Profile, SaysWhatIsWrongWithoutASecret) {
  const std::vector<std::pair<Result<Profile>, const char*>> cases{
      {profile_of({}, {}), "there are no S3 credentials"},
      {profile_of({{"AWS_SECRET_ACCESS_KEY", "hush"}}, files), "lack the access key id"},
      {profile_of({{"AWS_ACCESS_KEY_ID", "a\nb"}, {"AWS_SECRET_ACCESS_KEY", "hush"}}, {}),
       "characters"},
      {profile_of({{"AWS_PROFILE", "typo"}}, files), "no AWS profile \"typo\""},
      {profile_of({{"AWS_PROFILE", "role"}}, files), "role_arn"},
      {profile_of({{"AWS_REGION", "a.b/"}}, files), "not a region"},
      {profile_of({{"AWS_ENDPOINT_URL", "http://me:hush@h"}}, files), "endpoint"},
      {profile_of({{"AWS_ENDPOINT_URL", "h:9000"}}, files), "endpoint"},
      {profile_of({{"AWS_CONFIG_FILE", "~/c"}}, {{"/h/c", "[default]\nhush\n"}}), "/h/c, line 2"}};
  for (const auto& [profile, words] : cases) {
    ASSERT_FALSE(profile) << words;
    EXPECT_THAT(profile.error().cause, HasSubstr(words));
    EXPECT_THAT(profile.error().cause, Not(HasSubstr("hush")));
  }
}

std::string listing(const std::string& key, const std::string& rest) {
  return "<ListBucketResult><Contents><Key>" + key +
         "</Key><Size>5000000000</Size><ETag>&quot;e&quot;</ETag>"
         "<LastModified>1970-01-02T00:00:01.500Z</LastModified></Contents>" +
         rest + "</ListBucketResult>";
}

TEST(S3Listing, DecodesKeysOnlyIfTheStoreEncodedThem) {
  const std::string last = "<IsTruncated>false</IsTruncated>";
  const std::string encoded = last + "<EncodingType>url</EncodingType>";
  const Object object = parse_page(listing("a+%2B%00//../%c3%a9", encoded)).value().objects.at(0);
  EXPECT_EQ(object.key, std::string("a +") + '\0' + "//../é");
  EXPECT_EQ(object.size, 5'000'000'000U);
  EXPECT_EQ(object.etag, "e");
  EXPECT_EQ(object.modified, WallTime(24h + 1s));
  EXPECT_EQ(parse_page(listing("a+%2B&amp;", last)).value().objects.at(0).key, "a+%2B&");
  EXPECT_EQ(parse_page(listing(" ", last)).value().objects.at(0).key, " ");
  for (const char* bad : {"", "%", "%4", "%4g"})
    EXPECT_FALSE(parse_page(listing(bad, encoded))) << bad;
}

TEST(S3Listing, IsNeverTakenForWholeWhenItIsNot) {
  const std::string whole = listing("k", "<IsTruncated>false</IsTruncated>");
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_FALSE(parse_page(whole.substr(0, size))) << size;
  EXPECT_FALSE(parse_page(listing("k", "")));
  EXPECT_FALSE(parse_page(listing("k", "<IsTruncated>true</IsTruncated>")));
}

TEST(S3Refusal, NeverRepeatsASecret) {
  const Reply reply{.status = 403,
                    .body = "<Error><Code>Odd</Code><Message>bad: hush</Message></Error>"};
  EXPECT_THAT(error_of(refusal_in(reply).value(), {}).cause, HasSubstr("Odd: bad: hush"));
  EXPECT_THAT(error_of(refusal_in(reply).value(), {.token = "hush"}).cause, Not(HasSubstr("hush")));
}

TEST(S3Refusal, GivesARegionOnlyIfItIsOne) {
  const auto region = [](const char* given) {
    return refusal_in({.status = 301, .headers = {{"x-amz-bucket-region", given}}}).value().region;
  };
  EXPECT_EQ(region("eu-west-1"), "eu-west-1");
  EXPECT_EQ(region("other.invalid/"), "");
}

TEST(S3Download, TakesOnlyTheRangeAndVersionThatItAskedFor) {
  const auto outcome = [](int status, const char* etag, const char* range, size_t size) {
    std::array<std::byte, 4> memory{};
    const std::array<std::span<std::byte>, 1> into{memory};
    const Reply reply{.status = status, .headers = {{"etag", etag}, {"content-range", range}}};
    const Status taken = Download("e", 2, into).take(reply, std::vector<std::byte>(size));
    return taken ? 0 : taken.error().code;
  };
  EXPECT_EQ(outcome(206, "\"e\"", "bytes 2-5/9", 4), 0);
  EXPECT_EQ(outcome(206, "\"f\"", "bytes 2-5/9", 4), ESTALE);
  EXPECT_EQ(outcome(206, "\"e\"", "bytes 2-4/5", 3), ERANGE);
  EXPECT_EQ(outcome(206, "\"e\"", "bytes 0-3/9", 4), EPROTO);
  EXPECT_EQ(outcome(206, "\"e\"", "bytes 2-5/9", 5), EPROTO);
  EXPECT_EQ(outcome(200, "\"e\"", "", 4), EPROTO);
}

}  // namespace
}  // namespace weft::s3

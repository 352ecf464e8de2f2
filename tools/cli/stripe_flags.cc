#include "tools/cli/stripe_flags.h"

#include <algorithm>

#include "common/config/quantity.h"
#include "common/layout/layout.h"

namespace weft::cli {
namespace {

using Extent = pb::LayoutSpec::Extent;

Result<uint64_t> parse_end(std::string_view text) {
  if (text == "-1" || text == "eof" || text == "EOF") return 0;
  WEFT_ASSIGN(const uint64_t end, parse_size(text));
  if (end == 0) return fail(EINVAL, "an extent cannot end at 0; -1 is the end of the file");
  return end;
}

// From a list such as "0,2,5-7".
Status add_targets(std::string_view list, Extent& extent) {
  for (size_t start = 0; start <= list.size();) {
    const std::string_view item = list.substr(start, list.find(',', start) - start);
    start += item.size() + 1;
    const size_t dash = item.find('-', 1);
    WEFT_ASSIGN(const int64_t first, parse_integer(item.substr(0, dash), 0, UINT32_MAX));
    int64_t last = first;
    if (dash != std::string_view::npos) {
      WEFT_ASSIGN(last, parse_integer(item.substr(dash + 1), first, UINT32_MAX));
    }
    if (extent.targets_size() + (last - first) >= max_stripe_count) {
      return fail(EINVAL, "an extent has at most {} targets", max_stripe_count);
    }
    for (int64_t target = first; target <= last; ++target) extent.add_targets(target);
  }
  return {};
}

// Flags apply to the extent that the last -E began; those before any -E apply to the first.
class SpecBuilder {
 public:
  Status take(std::string_view key, const std::string& value) {
    if (key == "--component-end") {
      if (std::exchange(has_end_, true)) close_extent();
      WEFT_ASSIGN(const uint64_t end, parse_end(value));
      extent_.set_end(end);
    } else if (key == "--stripe-count") {
      WEFT_ASSIGN(const int64_t count, parse_integer(value, -1, max_stripe_count));
      extent_.set_stripe_count(static_cast<int32_t>(count));
      has_count_ = true;
    } else if (key == "--stripe-size") {
      WEFT_ASSIGN(const uint64_t size, parse_size(value));
      extent_.set_stripe_size(size);
    } else if (key == "--stripe-index") {
      WEFT_ASSIGN(const int64_t first, parse_integer(value, -1, UINT32_MAX));
      extent_.clear_first_target();
      if (first >= 0) extent_.set_first_target(first);
    } else if (key == "--ost") {
      return add_targets(value, extent_);
    } else {
      WEFT_ASSERT(key == "--pool");
      if (std::ranges::any_of(value, [](unsigned char c) { return c > '~'; })) {
        return fail(EINVAL, "a pool's name is in ASCII");
      }
      extent_.set_pool(value == "none" ? "" : value);
    }
    return {};
  }

  pb::LayoutSpec finish() {
    close_extent();
    return spec_;
  }

 private:
  // The count, the size and the pool stay for the next extent to inherit.
  void close_extent() {
    Extent& closed = *spec_.add_extents() = extent_;
    if (!has_count_ && !closed.targets().empty()) closed.set_stripe_count(closed.targets_size());
    has_count_ = false;
    extent_.clear_first_target();
    extent_.clear_targets();
  }

  pb::LayoutSpec spec_;
  Extent extent_;
  bool has_end_ = false;
  bool has_count_ = false;  // As opposed to an inherited one, which a list of targets overrides.
};

}  // namespace

std::vector<Flag> stripe_flags() {
  return {
      {"-c,--stripe-count", "N", "Targets to stripe over: -1 is all, and 0 the default of 1"},
      {"-S,--stripe-size", "SIZE", "Bytes per stripe, a multiple of 64K; 0 is the default of 1M"},
      {"-i,--stripe-index", "N", "The first target; -1 lets Weft choose"},
      {"-o,--ost,--ost-list", "LIST", "The targets, in order, such as 0,2,5-7"},
      {"-p,--pool", "NAME", "The pool to choose targets from; none for any"},
      {"-E,--component-end,--comp-end", "SIZE", "Begin an extent that ends here; -1 or eof last"},
      {"-d,--delete", "", "Drop a directory's default layout"},
  };
}

Result<pb::LayoutSpec> layout_from(const Arguments& arguments) {
  if (arguments.has("--delete") && arguments.flags.size() > 1) {
    return fail(bad_usage, "-d drops a layout, and goes with no other flag");
  }
  if (arguments.has("--delete") || arguments.flags.empty()) return pb::LayoutSpec();

  SpecBuilder builder;
  for (const auto& [key, value] : arguments.flags)
    WEFT_TRY(for_flag(key, builder.take(key, value)));
  pb::LayoutSpec spec = builder.finish();
  if (const Status checked = check_spec(spec); !checked) {
    return fail(bad_usage, "{}", checked.error().cause);
  }
  return spec;
}

}  // namespace weft::cli

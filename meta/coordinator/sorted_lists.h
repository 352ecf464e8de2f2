#pragma once

#include <algorithm>
#include <functional>

#include "common/proto/cluster.pb.h"

// The map's lists are sorted by their ids.
namespace weft {

template <class List, class Key, class Projection>
auto* find_in(List& list, Key key, Projection id) {
  const auto found = std::ranges::lower_bound(list, key, {}, id);
  return found != list.end() && std::invoke(id, *found) == key ? &*found : nullptr;
}

template <class Entry, class Key, class Projection>
Entry& insert_in(google::protobuf::RepeatedPtrField<Entry>& list, Key key, Projection id) {
  const auto place = static_cast<int>(std::ranges::lower_bound(list, key, {}, id) - list.begin());
  list.Add();
  for (int i = list.size() - 1; i > place; --i) list.SwapElements(i, i - 1);
  return list[place];
}

}  // namespace weft

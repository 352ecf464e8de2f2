#pragma once

#include <algorithm>

#include "common/proto/base.pb.h"

namespace weft {

// At most one mark for each group and each incarnation of a target.
using Marks = google::protobuf::RepeatedPtrField<pb::WriteMark>;

inline Marks::iterator find_incarnation(Marks& marks, const pb::WriteMark& like) {
  return std::ranges::find_if(marks, [&like](const pb::WriteMark& mark) {
    return mark.group() == like.group() && mark.target() == like.target() &&
           mark.incarnation() == like.incarnation();
  });
}

inline void add_mark(Marks& marks, const pb::WriteMark& mark) {
  const auto found = find_incarnation(marks, mark);
  if (found == marks.end()) {
    *marks.Add() = mark;
  } else {
    found->set_sequence(std::max(found->sequence(), mark.sequence()));
  }
}

inline void add_marks(Marks& marks, const Marks& more) {
  for (const pb::WriteMark& mark : more) add_mark(marks, mark);
}

// Drops the mark that the synced one stands for, if there is one.
inline void clear_mark(Marks& marks, const pb::WriteMark& synced) {
  const auto found = find_incarnation(marks, synced);
  if (found != marks.end() && found->sequence() <= synced.sequence()) marks.erase(found);
}

}  // namespace weft

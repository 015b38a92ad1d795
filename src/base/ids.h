// Identifiers. All but TokenId, which kernels and wire formats index with, are distinct types.
#pragma once

#include <cstdint>
#include <type_traits>

namespace ridge {

using TokenId = int32_t;

// A client's request, for its whole life.
enum class RequestId : uint64_t {};

// One attempt at a request on one pair of workers. A retry gets a new one, so that late news of
// an earlier attempt matches nothing.
enum class SequenceId : uint64_t {};

// One worker process, from its joining to its leaving. Never reused.
enum class WorkerId : uint32_t {};

// A page's index in its worker's KV pool.
enum class PageId : int32_t {};

// A running sequence's slot in its backend's device-resident state.
enum class RowId : int32_t {};

template <typename Id>
constexpr std::underlying_type_t<Id> Raw(Id id) {
  return static_cast<std::underlying_type_t<Id>>(id);
}

}  // namespace ridge

// The order in which a call tries the targets of an address list.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace pointmix {

// Round-robin, except that targets which recently stalled a call come last. Thread-safe.
class TargetSelector {
 public:
  using Clock = std::chrono::steady_clock;

  explicit TargetSelector(std::size_t target_count) : penalty_end_times_(target_count) {}

  // Returns the indices of all targets, in the order for the next call.
  std::vector<std::size_t> SelectOrder() {
    std::lock_guard lock(mutex_);
    std::vector<std::size_t> order(penalty_end_times_.size());
    std::iota(order.begin(), order.end(), 0);
    const auto now = Clock::now();
    auto preferred_end = std::stable_partition(order.begin(), order.end(), [&](std::size_t index) {
      return penalty_end_times_[index] <= now;
    });
    if (preferred_end == order.begin()) preferred_end = order.end();
    const std::size_t preferred_count = preferred_end - order.begin();
    std::rotate(order.begin(), order.begin() + call_count_++ % preferred_count, preferred_end);
    return order;
  }

  // Penalizes a target for an attempt that has just failed. A quick rejection costs almost nothing.
  void RecordFailure(std::size_t index, Clock::time_point start_time) {
    const auto now = Clock::now();
    const auto penalty = std::min(kPenaltyFactor * (now - start_time), kMaxPenalty);
    std::lock_guard lock(mutex_);
    penalty_end_times_[index] = std::max(penalty_end_times_[index], now + penalty);
  }

 private:
  // A target that delayed a call is tried last for this multiple of the delay, up to the maximum.
  static constexpr int kPenaltyFactor = 10;
  static constexpr Clock::duration kMaxPenalty = std::chrono::seconds(60);

  std::mutex mutex_;
  std::vector<Clock::time_point> penalty_end_times_;
  // Starts at random, so that clients do not all call the same server at the same time.
  std::size_t call_count_ = std::random_device()();
};

}  // namespace pointmix

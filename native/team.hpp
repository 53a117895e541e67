// Shares one native call among threads that Python has lent for the purpose.
//
// A solver's calls last about a millisecond, and waking a sleeping thread can take as long. So a
// lent thread stays awake between calls, until it is dismissed or has been idle for a while.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "simd.hpp"

namespace gramian {
// Each instruction set's module binds a class of its own.
inline namespace GRAMIAN_MODULE {

// Hands out the parts of a call, each to the first thread that asks.
class Parts {
 public:
  explicit Parts(Index count) : count_(count) {}
  bool take(Index& part) { return (part = next_++) < count_; }
  bool are_taken() const { return next_ >= count_; }

 private:
  const Index count_;
  std::atomic<Index> next_{0};
};

class Team {
 public:
  using Task = std::function<void(Parts&)>;
  using SerialTask = std::function<void()>;

  // The threads that serve, or are on their way to.
  int size() const { return size_; }
  void enlist() { ++size_; }
  void dismiss() { dismissed_ = true; }

  void serve() {
    using Clock = std::chrono::steady_clock;
    for (auto busy = Clock::now(); !dismissed_ && Clock::now() - busy < kPatience;) {
      if (job_ && help()) busy = Clock::now();
      std::this_thread::yield();
    }
    --size_;
  }

  // Calls `task` on this thread, and on each of the team's that arrives while parts are left. They
  // start while this thread is still busy with the `serial` task.
  void share(Index parts, const Task& task, const SerialTask& serial) {
    Job job{task, Parts(parts)};
    const std::unique_lock leading(leader_, std::try_to_lock);
    if (leading) job_ = &job;
    job.join(serial);
    if (leading) job_ = nullptr;
    while (leading && helping_) std::this_thread::yield();
    if (job.failure) std::rethrow_exception(job.failure);
  }

 private:
  // Longer than the serial work between two calls of a solver.
  static constexpr std::chrono::milliseconds kPatience{20};

  struct Job {
    const Task& task;
    Parts parts;
    std::atomic<bool> failed{false};
    std::exception_ptr failure{};

    void join(const SerialTask& first = {}) noexcept {
      try {
        if (first) first();
        if (!parts.are_taken()) task(parts);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  };

  bool help() {
    ++helping_;  // keeps the job alive
    Job* job = job_;
    const bool needed = job && !job->parts.are_taken();
    if (needed) job->join();
    --helping_;
    return needed;
  }

  std::mutex leader_;
  std::atomic<Job*> job_{nullptr};
  std::atomic<int> size_{0}, helping_{0};
  std::atomic<bool> dismissed_{false};
};

inline void share(Team* team, Index count, const Team::Task& task,
                  const Team::SerialTask& serial = {}) {
  if (team && (count > 1 || serial)) return team->share(count, task, serial);
  if (serial) serial();
  Parts parts(count);
  task(parts);
}

// Runs of `count` places, for a team to share: even enough to end together, and long enough to
// repay what each has to prepare.
struct Runs {
  Index count, length;

  Runs(Index count, Index worthwhile, Index unit, const Team* team) : count(count) {
    const Index threads = team ? team->size() + 1 : 1, each = count / threads + 1;
    const Index turns = threads > 1 ? std::clamp<Index>(each / worthwhile, 1, 8) : 1;
    length = round_up(each / turns + 1, unit);
  }
  Index size() const { return (count + length - 1) / length; }
  Range operator[](Index run) const { return {run * length, std::min(count, (run + 1) * length)}; }
};

}  // namespace GRAMIAN_MODULE
}  // namespace gramian

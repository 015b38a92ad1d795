#include "transfer/transport.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "transfer/switchboard.h"
#include "transfer/ucx.h"

namespace ridge {

// The thread, and the queue of calls for it.
class Transport::Impl {
 public:
  using Task = std::function<void(Switchboard&)>;

  explicit Impl(const TransportOptions& options)
      : gpu_(options.gpu), context_(MakeUcxContext(options)) {
    wake_fd_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd_ < 0) {
      throw Error(ErrorCode::kResourceExhausted, "cannot make an eventfd: {}", strerror(errno));
    }
  }

  ~Impl() {
    Close();
    close(wake_fd_);
  }

  std::span<std::byte> AllocateHostPool(size_t bytes) {
    return allocated_.emplace_back(UcxMemory::AllocateHost(context_.get(), bytes)).bytes();
  }

  std::string Open(const TransportPool& pool, int probe_pages) {
    RIDGE_ASSERT(!thread_.joinable());
    RIDGE_ASSERT(pool.page_bytes > 0 && probe_pages > 0);
    RIDGE_ASSERT(pool.memory.size() >= probe_pages * pool.page_bytes);
    std::promise<std::string> card;
    std::future<std::string> opened = card.get_future();
    thread_ = std::jthread([=, this, card = std::move(card)](const std::stop_token& stop) mutable {
      pthread_setname_np(pthread_self(), "ridge-transfer");
      std::optional<Switchboard> switchboard;
      try {
        if (pool.attach_thread) pool.attach_thread();
        switchboard.emplace(context_.get(), allocated_, pool, probe_pages, gpu_);
        card.set_value(EncodeCard(switchboard->card()));
      } catch (const Error&) {
        return card.set_exception(std::current_exception());
      }
      Serve(*switchboard, stop);
    });
    return opened.get();
  }

  void Close() {
    if (!thread_.joinable()) return;
    thread_.request_stop();
    eventfd_write(wake_fd_, 1);
    thread_.join();
    TakeTasks();
  }

  void Post(Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    eventfd_write(wake_fd_, 1);
  }

 private:
  void Serve(Switchboard& switchboard, const std::stop_token& stop) {
    while (true) {
      // Taking the tasks clears the wake-up, so the stop must be looked for after it.
      const std::vector<Task> tasks = TakeTasks();
      if (stop.stop_requested()) return;
      for (const Task& task : tasks) task(switchboard);
      switchboard.Step(wake_fd_);
    }
  }

  std::vector<Task> TakeTasks() {
    const std::lock_guard lock(mutex_);
    eventfd_t count = 0;
    eventfd_read(wake_fd_, &count);
    return std::exchange(tasks_, {});
  }

  const bool gpu_;
  const UcxContext context_;
  std::vector<UcxMemory> allocated_;
  int wake_fd_ = -1;
  std::mutex mutex_;
  std::vector<Task> tasks_;  // Guarded by mutex_.
  std::jthread thread_;
};

Transport::Transport(const TransportOptions& options) : impl_(std::make_unique<Impl>(options)) {}

// Callbacks may call the transport until the thread stops, so that comes before `impl_` goes.
Transport::~Transport() { impl_->Close(); }

std::span<std::byte> Transport::AllocateHostPool(size_t bytes) {
  return impl_->AllocateHostPool(bytes);
}

std::string Transport::Open(const TransportPool& pool, int probe_pages) {
  return impl_->Open(pool, probe_pages);
}

void Transport::Connect(WorkerId peer, std::string card, std::function<void(Link)> done) {
  impl_->Post([peer, card = std::move(card), done = std::move(done)](Switchboard& switchboard) {
    switchboard.Connect(peer, card, done);
  });
}

void Transport::Write(WorkerId peer, std::vector<PageCopy> pages,
                      std::function<void(std::optional<std::string> error)> done) {
  impl_->Post([peer, pages = std::move(pages), done = std::move(done)](Switchboard& switchboard) {
    switchboard.Write(peer, pages, done);
  });
}

void Transport::Disconnect(WorkerId peer, std::function<void()> fenced) {
  impl_->Post([peer, fenced = std::move(fenced)](Switchboard& switchboard) {
    switchboard.Disconnect(peer, fenced);
  });
}

}  // namespace ridge

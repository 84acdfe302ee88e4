#include "misrank/io/lock_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"

namespace misrank {
namespace {

// Byte 0 is the turn. Each team has one byte of the next stretch, which its members share, and claims lie past that.
constexpr int64_t teams_end = int64_t{1} << 48;

int64_t byte_for(const std::string& name) { return 1 + std::stoll(hash_bytes(name).substr(0, 11), nullptr, 16); }

struct flock range(short type, int64_t begin, int64_t end) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = begin, .l_len = end - begin, .l_pid = 0};
}

/// False only if another holds it. On a file system with no locks, each process works as if it were alone.
bool set_lock(int descriptor, short type, int64_t byte) {
  struct flock lock = range(type, byte, byte + 1);
  return fcntl(descriptor, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool is_still_at(const Descriptor& file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

LockFile::Claim::Claim(const LockFile& file, int64_t byte, bool wait)
    : descriptor_(file.file_.has_value() ? file.file_->get() : -1),
      byte_(byte),
      held_(set_lock(descriptor_, F_WRLCK, byte)) {
  // A blocking call would not hear Python's Ctrl-C.
  for (auto pause = std::chrono::milliseconds(1); !held_ && wait; held_ = set_lock(descriptor_, F_WRLCK, byte)) {
    if (std::uncaught_exceptions() == 0) console().check_interrupt();
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, std::chrono::milliseconds(100));
  }
}

LockFile::Claim::~Claim() {
  if (held_) set_lock(descriptor_, F_UNLCK, byte_);
}

LockFile::LockFile(fs::path path, const std::string& team, const std::function<void(bool alone)>& enter,
                   std::function<void()> leave)
    : path_(std::move(path)), leave_(std::move(leave)) {
  const int64_t own = byte_for(team);
  const auto refuse_others = [&] {
    if (!is_held(1, own) && !is_held(own + 1, teams_end)) return;
    throw InputError("--out {}: another misrank is working there. Wait for it, or choose another folder.",
                     path_.parent_path().string());
  };
  while (true) {
    const Descriptor& file = file_.emplace(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
    refuse_others();  // at once, since their turn may be a long one
    const Claim entering = turn();
    if (!is_still_at(file, path_)) continue;  // its last member has just left
    refuse_others();
    set_lock(file.get(), F_RDLCK, own);
    try {
      if (enter) enter(!is_held(own, own + 1));
    } catch (...) {
      depart();
      throw;
    }
    return;
  }
}

LockFile::~LockFile() {
  if (!file_) return;
  const int descriptor = file_->get();
  struct flock lock = range(F_WRLCK, 0, 1);
  fcntl(descriptor, F_OFD_SETLKW, &lock);
  depart();
  lock = range(F_UNLCK, 0, INT64_MAX);  // a forked child may keep the file open
  fcntl(descriptor, F_OFD_SETLK, &lock);
}

void LockFile::depart() noexcept {
  if (is_held(1, teams_end)) return;
  if (leave_) leave_();
  unlink(path_.c_str());
}

bool LockFile::is_held(int64_t begin, int64_t end) const {
  struct flock lock = range(F_WRLCK, begin, end);
  return begin < end && file_ && fcntl(file_->get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void LockFile::share(const std::string& work, int64_t parts, const std::function<void(int64_t part)>& visit) const {
  const int64_t first = teams_end + byte_for(work);
  std::vector<int64_t> later;
  for (int64_t part = 0; part < parts; ++part) {
    if (const Claim claim(*this, first + part, false); claim) {
      visit(part);
    } else {
      later.push_back(part);
    }
  }
  for (const int64_t part : later) {
    const Claim claim(*this, first + part, true);
    visit(part);
  }
}

}  // namespace misrank

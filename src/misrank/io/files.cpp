#include "misrank/io/files.h"

#include <fcntl.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <random>
#include <sstream>
#include <system_error>

#include "misrank/base/error.h"

namespace misrank {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

template <typename Consume>
void read_blocks(const fs::path& path, const Consume& consume) {
  const Descriptor file(path, O_RDONLY);
  std::vector<char> block(size_t{1} << 17);
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count < 0) throw InputError("{}: cannot be read: {}.", path.string(), last_error());
    consume(std::string_view(block.data(), count));
  }
}

std::string hexadecimal(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

constexpr int deepest = 32;  // reached only by a loop of links

bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

[[noreturn]] void fail_writing(const fs::path& path) {
  throw std::runtime_error(
      fmt::format("{}: cannot be written: {}. Put that right, and run the command again to continue.", path.string(),
                  last_error()));
}

}  // namespace

bool is_full(std::error_code error) { return error.value() == ENOSPC || error.value() == EDQUOT; }

Descriptor::Descriptor(const fs::path& path, int flags) : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0 && is_full({errno, std::generic_category()})) fail_writing(path);
  if (descriptor_ < 0) throw InputError("{}: cannot be opened: {}.", path.string(), last_error());
}

Descriptor::~Descriptor() { close(descriptor_); }

std::string read_file(const fs::path& path) {
  std::string bytes;
  if (std::error_code unknown; fs::is_regular_file(path, unknown)) bytes.reserve(fs::file_size(path));
  read_blocks(path, [&](std::string_view block) { bytes += block; });
  return bytes;
}

std::string read_gzip(const fs::path& path) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw InputError("{}: cannot be opened: {}.", path.string(), last_error());
  constexpr size_t most = 100'000'000;
  std::string bytes;
  std::vector<char> block(size_t{1} << 17);
  for (int count = 0; bytes.size() < most && (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    bytes.append(block.data(), count);
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status != Z_OK || bytes.size() >= most) {
    throw InputError("{}: is not a whole gzip file of under 100 MB. Download it again.", path.string());
  }
  return bytes;
}

std::vector<std::string> read_lines(const fs::path& path) {
  const std::string bytes = read_file(path);
  std::string_view rest = std::string_view(bytes).substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  // Excel on a Mac ends lines with a carriage return alone, and an editor may then add one line feed.
  const char end = rest.substr(0, rest.size() - 1).contains('\n') ? '\n' : '\r';
  if (end == '\r' && rest.ends_with('\n')) rest.remove_suffix(1);
  std::istringstream text{std::string(rest)};
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line, end);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(line);
  }
  return lines;
}

AtomicFile::AtomicFile(fs::path path)
    : path_(std::move(path)),
      temporary_(path_.parent_path() /
                 fmt::format(".{:.100}.{:08x}.misrank-partial", path_.filename().string(), std::random_device()())),
      file_(temporary_, O_WRONLY | O_CREAT | O_EXCL) {}

AtomicFile::~AtomicFile() { unlink(temporary_.c_str()); }

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count < 0) fail_writing(path_);
    bytes.remove_prefix(count);
  }
}

void AtomicFile::commit() {
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) fail_writing(path_);
}

bool AtomicFile::is_leftover(const fs::path& path) { return path.extension() == ".misrank-partial"; }

void AtomicFile::remove_leftovers(const fs::path& folder, const std::string& name) {
  if (!fs::is_directory(folder)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_leftover(entry) && entry.path().filename().string().starts_with("." + name)) fs::remove(entry);
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

std::vector<fs::path> find_files(const fs::path& root) {
  std::vector<fs::path> files;
  fs::recursive_directory_iterator entry(root, fs::directory_options::follow_directory_symlink);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry.depth() > deepest) {
      throw InputError("{}: lies in a loop of links. Remove the link.", entry->path().string());
    }
    if (is_hidden(entry->path())) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path().lexically_relative(root));
    }
  }
  std::ranges::sort(files);
  return files;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const auto resolved = [](const fs::path& any) { return fs::weakly_canonical(fs::absolute(any)); };
  const fs::path relative = resolved(path).lexically_relative(resolved(folder));
  return !relative.empty() && *relative.begin() != "..";
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path expand_home(const std::string& path) {
  return path.starts_with("~/") ? environment("HOME").value_or(".") + path.substr(1) : path;
}

fs::path environment_path(const char* name, const fs::path& fallback) {
  return expand_home(environment(name).value_or(fallback));
}

fs::path user_cache() { return environment_path("XDG_CACHE_HOME", "~/.cache"); }

std::string hash_bytes(std::string_view bytes) { return hexadecimal(XXH3_128bits(bytes.data(), bytes.size())); }

std::string hash_file(const fs::path& path) {
  Hasher hasher;
  read_blocks(path, [&](std::string_view block) { hasher += block; });
  return hasher.hash();
}

struct Hasher::State : XXH3_state_t {};

Hasher::Hasher() : state_(std::make_shared<State>()) { XXH3_128bits_reset(state_.get()); }

void Hasher::operator+=(std::string_view bytes) { XXH3_128bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Hasher::hash() const { return hexadecimal(XXH3_128bits_digest(state_.get())); }

}  // namespace misrank

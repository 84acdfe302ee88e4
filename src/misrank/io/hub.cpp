#include "misrank/io/hub.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/base/settings.h"
#include "misrank/io/http.h"

namespace misrank {
namespace {

fs::path hub_home() { return environment_path("HF_HOME", user_cache() / "huggingface"); }

std::string endpoint() {
  const std::string url = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  return url.ends_with('/') ? url : url + '/';
}

bool offline() {
  const std::string value = environment("HF_HUB_OFFLINE").value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

std::string first_word(const std::string& text) { return text.substr(0, text.find_first_of(" \r\n")); }

std::string token() {
  const fs::path saved = hub_home() / "token";
  return first_word(environment("HF_TOKEN").value_or(fs::exists(saved) ? read_file(saved) : ""));
}

/// Commits and tags become file names, so they must be nothing else.
bool is_plain(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; });
}

[[noreturn]] void fail_status(const std::string& url, const HttpResponse& response) {
  const std::string message =
      fmt::format("{}: the hub answered with status {}. Try again later.", url, response.status);
  if (response.status != 429 && response.status < 500) throw std::runtime_error(message);
  throw PassingFailure(message, response.headers.contains("retry-after")
                                    ? parse_number(response.headers.at("retry-after"))
                                    : std::nullopt);
}

/// Tries three times in all.
template <typename Attempt>
auto with_retries(const Attempt& attempt) {
  for (const double usual : {1, 2}) {
    try {
      return attempt();
    } catch (const PassingFailure& failure) {
      const double seconds = std::clamp(failure.seconds.value_or(usual), 0.0, 60.0);
      notice(fmt::format("A download failed, and is tried again in {:g} s.", seconds));
      std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    }
  }
  return attempt();
}

}  // namespace

bool HubRepository::is_valid_name(const std::string& name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("-_./", c) != nullptr; };
  return !name.empty() && std::isalnum(static_cast<unsigned char>(name.front())) != 0 && name.back() != '/' &&
         std::ranges::count(name, '/') <= 1 && !name.contains("..") && std::ranges::all_of(name, allowed);
}

HubRepository::HubRepository(std::string name) : name_(std::move(name)) {
  std::string folder = "models--" + name_;
  if (const size_t slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
  folder_ = environment_path("HF_HUB_CACHE", hub_home() / "hub") / folder;
  if (!fs::exists(folder_ / "refs/main")) return;
  commit_ = first_word(read_file(folder_ / "refs/main"));
  if (!is_plain(commit_)) throw InputError("{}: does not name a commit. Delete it.", (folder_ / "refs/main").string());
}

std::optional<fs::path> HubRepository::find(const std::string& file) {
  const auto in = [&](const char* kind) { return folder_ / kind / commit_ / file; };
  if (!commit_.empty() && fs::exists(in("snapshots"))) return in("snapshots");
  if (!commit_.empty() && (fs::exists(in(".no_exist")) || offline())) return std::nullopt;
  if (offline()) {
    throw InputError("{}: is not a folder, and is not cached. Check the name, or unset HF_HUB_OFFLINE.", name_);
  }

  const std::optional<Remote> remote = with_retries([&] { return ask(file); });
  if (!remote) return std::nullopt;
  if (commit_.empty()) commit_ = remote->commit;

  const fs::path blob = folder_ / "blobs" / remote->etag;
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  for (const fs::path& needed : {blob.parent_path(), locks, in("snapshots").parent_path(), folder_ / "refs"}) {
    fs::create_directories(needed);
  }
  const Descriptor lock(locks / (remote->etag + ".lock"), O_RDWR | O_CREAT);
  flock(lock.get(), LOCK_EX);
  if (!fs::exists(blob)) with_retries([&] { download(*remote, file, blob); });
  if (!fs::exists(in("snapshots"))) {
    fs::remove(in("snapshots"));  // a link to a deleted blob
    fs::create_symlink(blob.lexically_relative(in("snapshots").parent_path()), in("snapshots"));
  }
  if (!fs::exists(folder_ / "refs/main")) write_file(folder_ / "refs/main", commit_);
  return in("snapshots");
}

std::optional<HubRepository::Remote> HubRepository::ask(const std::string& file) {
  std::string url = fmt::format("{}{}/resolve/{}/{}", endpoint(), name_, commit_.empty() ? "main" : commit_, file);
  HttpResponse response = http_head(url, token());
  // A renamed repository redirects within the hub. Large files redirect to storage, after giving their headers.
  for (int hops = 0;
       hops < 5 && response.redirect.starts_with(endpoint()) && !response.headers.contains("x-linked-etag"); ++hops) {
    url = response.redirect;
    response = http_head(url, token());
  }
  const bool absent = response.status == 404 && response.headers["x-error-code"] == "EntryNotFound";
  if (absent && commit_.empty() && is_plain(response.headers["x-repo-commit"])) {
    commit_ = response.headers["x-repo-commit"];
  }
  if (response.status == 401 || response.status == 403 || (response.status == 404 && commit_.empty())) {
    throw InputError(
        "{}: is not a folder, and the hub has no such model with a {} (status {}). Check the name. For a private or "
        "gated model, set HF_TOKEN.",
        name_, file, response.status);
  }
  if (response.status == 404) {
    // Python's client trusts this mark too, so it is left only when the hub itself says that the file is absent.
    const fs::path mark = folder_ / ".no_exist" / commit_ / file;
    std::error_code read_only;
    if (absent) {
      fs::create_directories(mark.parent_path(), read_only);
      if (!read_only) write_file(mark, "");
    }
    return std::nullopt;
  }
  if (response.status >= 400) fail_status(url, response);

  auto& headers = response.headers;
  std::string etag = headers.contains("x-linked-etag") ? headers["x-linked-etag"] : headers["etag"];
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (!is_plain(etag) || !is_plain(headers["x-repo-commit"])) {
    throw std::runtime_error(fmt::format("{}: the answer names no commit or no content. Check HF_ENDPOINT.", url));
  }
  return Remote{url, headers["x-repo-commit"], etag,
                parse_number(headers[response.status == 200 ? "content-length" : "x-linked-size"])};
}

void HubRepository::download(const Remote& remote, const std::string& file, const fs::path& blob) const {
  constexpr double megabyte = 1e6;
  AtomicFile::remove_leftovers(blob.parent_path(), blob.filename());  // safe under the blob's lock
  AtomicFile output(blob);
  Progress progress(fmt::format("Downloading {}/{} (MB)", name_, file), remote.size.value_or(0) / megabyte);
  double received = 0;
  const HttpResponse response = http_get(remote.url, token(), [&](std::string_view bytes) {
    output.append(bytes);
    received += static_cast<double>(bytes.size());
    if (remote.size) progress.update(received / megabyte);
  });
  if (response.status != 200) fail_status(remote.url, response);
  if (received != remote.size.value_or(received)) {
    throw PassingFailure(fmt::format("{}: only {} bytes arrived. Run the command again.", remote.url, received));
  }
  output.commit();
}

}  // namespace misrank

#include "misrank/io/safetensors.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "misrank/base/error.h"
#include "misrank/io/json.h"

namespace misrank {
namespace {

std::optional<at::ScalarType> float_type(const std::string& name) {
  if (name == "F32") return at::kFloat;
  if (name == "F16") return at::kHalf;
  if (name == "BF16") return at::kBFloat16;
  if (name == "F64") return at::kDouble;
  return std::nullopt;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : TensorFile(path) {
  const auto damaged = [&](std::string_view why) {
    return InputError("{}: is not a whole safetensors file ({}). Delete it, and download or save it again.",
                      path.string(), why);
  };
  const Descriptor file(path, O_RDONLY);
  const uint64_t size = fs::file_size(path);
  constexpr uint64_t longest_header = 100'000'000;  // the format's own limit
  uint64_t length = 0;
  if (pread(file.get(), &length, 8, 0) != 8 || length > std::min(longest_header, size - 8)) throw damaged("no header");
  std::string header(length, '\0');
  if (pread(file.get(), header.data(), length, 8) != static_cast<ssize_t>(length)) throw damaged("no header");

  try {
    check_nesting(header, path);
    const Json parsed = Json::parse(header);
    if (parsed.contains("__metadata__")) metadata_ = parsed["__metadata__"];
    for (const auto& [name, value] : parsed.items()) {
      if (name == "__metadata__") continue;
      const auto [begin, end] = value.at("data_offsets").get<std::array<uint64_t, 2>>();
      if (begin > end || end > size - 8 - length) throw damaged("it ends before " + name + " does");
      const Entry entry{value.at("dtype"), value.at("shape"), 8 + length + begin, 8 + length + end};
      if (const auto type = float_type(entry.type)) {
        auto bytes = static_cast<double>(at::elementSize(*type));
        for (const int64_t extent : entry.shape) bytes *= extent < 0 ? NAN : static_cast<double>(extent);
        if (bytes != static_cast<double>(end - begin)) throw damaged("the size of " + name + " does not fit its shape");
      }
      entries_[name] = entry;
    }
  } catch (const Json::exception&) {
    throw damaged("its header is malformed");
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> all;
  for (const auto& [name, entry] : entries_) {
    if (float_type(entry.type)) all.push_back(name);
  }
  return all;
}

const std::vector<int64_t>& SafetensorsFile::shape(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if (!float_type(entry.type)) throw not_floating(name, entry.type);
  return entry.shape;
}

at::Tensor SafetensorsFile::read(const std::string& name) const {
  const std::vector<int64_t>& sizes = shape(name);
  const Entry& entry = entries_.at(name);
  if (entry.begin == entry.end) return at::empty(sizes);
  at::Tensor bytes = map_bytes(entry.begin, entry.end);
  const at::ScalarType type = float_type(entry.type).value_or(at::kFloat);
  if (entry.begin % at::elementSize(type) != 0) bytes = bytes.clone();  // older writers do not align
  return bytes.view(type).view(sizes).to(at::kFloat);
}

MatrixFile SafetensorsFile::matrix(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  return {path(), fmt::format("{} ({})", path().string(), name), shape(name),
          float_type(entry.type).value_or(at::kFloat), entry.begin};
}

std::string SafetensorsFile::metadata(const std::string& key) const {
  return metadata_.contains(key) && metadata_[key].is_string() ? metadata_[key].get<std::string>() : "";
}

std::string hash_values(const at::Tensor& tensor) {
  const at::Tensor values = tensor.contiguous();
  return hash_bytes(fmt::format("{} {}", values.sizes().vec(),
                                hash_bytes({static_cast<const char*>(values.const_data_ptr()), values.nbytes()})));
}

void write_safetensors(const fs::path& path, const std::map<std::string, at::Tensor>& tensors,
                       const std::map<std::string, std::string>& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const int64_t end = offset + tensor.numel() * 4;
    header[name] = {{"dtype", "F32"}, {"shape", tensor.sizes().vec()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.append({reinterpret_cast<const char*>(&length), sizeof length});
  file.append(text);
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor floats = tensor.to(at::kCPU, at::kFloat).contiguous();
    file.append({static_cast<const char*>(floats.const_data_ptr()), floats.nbytes()});
  }
  file.commit();
}

}  // namespace misrank

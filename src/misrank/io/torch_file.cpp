#include "misrank/io/torch_file.h"

#include <ATen/ATen.h>
#include <caffe2/serialize/inline_container.h>
#include <fmt/format.h>

#include <cstring>
#include <optional>

#include "misrank/io/pickled_data.h"

namespace misrank {
namespace {

using Kind = Pickled::Kind;

std::optional<at::ScalarType> storage_type(const std::string& name) {
  static const std::map<std::string, at::ScalarType> types{
      {"Float", at::kFloat}, {"Half", at::kHalf}, {"BFloat16", at::kBFloat16}, {"Double", at::kDouble},
      {"Long", at::kLong},   {"Int", at::kInt},   {"Short", at::kShort},       {"Char", at::kChar},
      {"Byte", at::kByte},   {"Bool", at::kBool}, {"Untyped", at::kByte}};
  for (const auto& [prefix, type] : types) {
    if (name.ends_with("." + prefix + "Storage")) return type;
  }
  return std::nullopt;
}

std::vector<int64_t> integers(const Pickled& sequence) {
  if (sequence.items.size() > 8) throw PickleError("a tensor has too many dimensions");
  std::vector<int64_t> values;
  values.reserve(sequence.items.size());
  for (const Pickled* item : sequence.items) values.push_back(item->as_integer());
  return values;
}

/// A dictionary's entries, or an object's attributes.
std::vector<std::pair<const Pickled*, const Pickled*>> members_of(const Pickled& value) {
  auto members = value.entries;
  if (value.state != nullptr) members.insert(members.end(), value.state->entries.begin(), value.state->entries.end());
  if (value.text == "collections.OrderedDict" && !value.items.empty()) {  // as Python 2 wrote one
    for (const Pickled* pair : value.at(0).items) members.emplace_back(&pair->at(0), &pair->at(1));
  }
  return members;
}

std::string_view view_of(const at::Tensor& bytes) {
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

}  // namespace

TorchFile::TorchFile(const fs::path& path) : TensorFile(path) {
  const auto damaged = [&](std::string_view why) {
    return InputError("{}: is not a whole PyTorch checkpoint ({}). Delete it, and download or save it again.",
                      path.string(), why);
  };
  try {
    constexpr size_t tar_header = 262;
    if (fs::file_size(path) < 16) throw PickleError("it ends early");
    const at::Tensor start = map_bytes(0, std::min(tar_header, fs::file_size(path)));
    if (view_of(start).ends_with("ustar")) {
      throw InputError(
          "{}: is a tar archive. Unpack it or, if it is from PyTorch 0.1, load it there and save it again.",
          path.string());
    }
    if (view_of(start).starts_with("PK")) {
      open_zip();
    } else {
      open_stream();
    }
    for (const auto& [name, entry] : entries_) check(name, entry);
  } catch (const PickleError& error) {
    throw damaged(error.what());
  } catch (const c10::Error&) {
    throw damaged("its zip archive is cut short, or is not PyTorch's");
  }
}

void TorchFile::open_zip() {
  const auto zip = std::make_shared<caffe2::serialize::PyTorchStreamReader>(path().string());
  const auto record = [zip, file_size = fs::file_size(path())](const std::string& name) {
    const size_t size = zip->getRecordSize(name);
    if (size / 16 > file_size) throw PickleError("a record is far larger than the file");
    at::Tensor bytes = at::empty({static_cast<int64_t>(size)}, at::kByte);
    if (size > 0) zip->getRecord(name, bytes.data_ptr(), size);
    return bytes;
  };
  if (zip->hasRecord("byteorder") && view_of(record("byteorder")) != "little") throw PickleError("it is big-endian");
  const at::Tensor pickle = record("data.pkl");
  add_weights(Unpickler(view_of(pickle)).next());
  for (const auto& [name, entry] : entries_) {
    if (storages_.contains(entry.storage)) continue;
    const std::string member = "data/" + entry.storage;
    storages_[entry.storage] = {zip->getRecordSize(member), [=, file = path()] {
                                  try {
                                    return record(member);
                                  } catch (const c10::Error&) {
                                    throw InputError("{}: is damaged at {}. Delete it, and download or save it again.",
                                                     file.string(), member);
                                  }
                                }};
  }
}

/// Three pickles of header, the object, and the keys of its storages; then each storage, after its count of elements.
void TorchFile::open_stream() {
  const at::Tensor whole = map_bytes(0, fs::file_size(path()));
  const std::string_view bytes = view_of(whole);
  if (!bytes.substr(0, 32).contains("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")) {
    throw PickleError("it does not start as one does");
  }
  Unpickler pickles(bytes);
  for (int header = 0; header < 3; ++header) pickles.next();
  add_weights(pickles.next());
  std::map<std::string, std::string> types;
  for (const Pickled& value : pickles.values()) {
    if (value.kind == Kind::stored && value.at(0).at(0).text == "storage") {
      types[value.at(0).at(2).text] = value.at(0).at(1).text;
    }
  }
  const Pickled& keys = pickles.next();
  uint64_t begin = pickles.position();
  for (const Pickled* key : keys.items) {
    const auto type = storage_type(types[key->text]);
    if (!type) throw PickleError("it has a storage of an unknown type");
    uint64_t count = 0;
    if (bytes.size() - begin < sizeof count) throw PickleError("it ends early");
    std::memcpy(&count, bytes.data() + begin, sizeof count);
    begin += sizeof count;
    if (count > (bytes.size() - begin) / at::elementSize(*type)) throw PickleError("it ends early");
    const uint64_t end = begin + count * at::elementSize(*type);
    storages_[key->text] = {end - begin, [this, begin, end] { return map_bytes(begin, end).clone(); }};  // to align it
    begin = end;
  }
}

void TorchFile::add_weights(const Pickled& root) {
  for (const char* wrapper : {"state_dict", "model_state_dict", "model"}) {
    for (const auto& [key, value] : root.entries) {
      if (key->text == wrapper && entries_.empty()) add("", *value, 0);
    }
  }
  if (entries_.empty()) add("", root, 0);
  for (const auto& [key, value] : root.entries) {
    if (key->text != "meta") continue;
    add("meta", *value, 0);
    meta_ = plain_data(*value, 3);
  }
  arrays_.clear();
}

void TorchFile::add(const std::string& name, const Pickled& value, int depth) {
  if (++visited_ > 2'000'000) throw PickleError("it describes too many values");
  if (value.kind != Kind::object || depth > 32 || name.size() > 300) return;
  if (value.text.starts_with("numpy.")) return add_array(name, value);
  if (value.text.starts_with("torch._utils._rebuild_parameter")) return add(name, value.at(0), depth + 1);
  if (value.text == "torch._utils._rebuild_tensor_v2" || value.text == "torch._utils._rebuild_tensor") {
    const Pickled& id = value.at(0).at(0);  // "storage", its type, its key, its device, its size, and once a view
    if (id.items.size() > 5 && id.at(5).kind == Kind::sequence) throw PickleError("it has views of storages");
    entries_[name.substr(name.starts_with("module.") ? 7 : 0)] = {
        id.at(2).text.substr(0, 100), id.at(1).text.substr(0, 100), value.at(1).as_integer(), integers(value.at(2)),
        integers(value.at(3))};
    return;
  }
  for (const auto& [key, member] : members_of(value)) {
    // A whole module keeps its parts in these three.
    const bool transparent = key->text == "_modules" || key->text == "_parameters" || key->text == "_buffers";
    const std::string part = key->kind == Kind::text ? key->text.substr(0, 301) : std::to_string(key->integer);
    add(transparent ? name : name.empty() ? part : fmt::format("{}.{}", name, part), *member, depth + 1);
  }
}

void TorchFile::add_array(const std::string& name, const Pickled& value) {
  const auto [known, added] = arrays_.try_emplace(&value);
  if (const at::Tensor array = added ? numpy_array(value) : at::Tensor(); array.defined() && array.dim() > 0) {
    const at::Tensor floats = array.to(at::kFloat).contiguous();
    known->second = {fmt::format("array {}", arrays_.size()), "torch.FloatStorage", 0, floats.sizes().vec(),
                     floats.strides().vec()};
    storages_[known->second.storage] = {floats.nbytes(), [floats] { return floats.flatten().view(at::kByte).clone(); }};
  }
  if (!known->second.storage.empty()) entries_[name] = known->second;
}

std::vector<std::string> TorchFile::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) {
    if (at::isFloatingType(storage_type(entry.type).value_or(at::kByte))) all.push_back(name);
  }
  return all;
}

void TorchFile::check(const std::string& name, const Entry& entry) const {
  const auto type = storage_type(entry.type);
  if (!type || !at::isFloatingType(*type)) return;  // it is never read
  bool sound = storages_.contains(entry.storage) && entry.offset >= 0 && entry.shape.size() == entry.strides.size();
  double elements = 1;
  auto last = static_cast<double>(entry.offset);
  for (size_t i = 0; sound && i < entry.shape.size(); ++i) {
    sound = entry.shape[i] >= 0 && entry.strides[i] >= 0;
    elements *= static_cast<double>(entry.shape[i]);
    last += static_cast<double>(entry.shape[i] - 1) * static_cast<double>(entry.strides[i]);
  }
  const auto size = static_cast<double>(at::elementSize(*type));
  if (!sound || (elements > 0 && (last + 1) * size > static_cast<double>(storages_.at(entry.storage).bytes)) ||
      elements > static_cast<double>(fs::file_size(path()))) {
    throw PickleError(fmt::format("{} does not fit its storage", name));
  }
}

const std::vector<int64_t>& TorchFile::shape(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if (!at::isFloatingType(storage_type(entry.type).value_or(at::kByte))) throw not_floating(name, entry.type);
  return entry.shape;
}

at::Tensor TorchFile::read(const std::string& name) const {
  const std::vector<int64_t>& sizes = shape(name);
  if (c10::multiply_integers(sizes) == 0) return at::empty(sizes);
  const Entry& entry = entries_.at(name);
  const at::ScalarType type = storage_type(entry.type).value_or(at::kFloat);
  const at::Tensor bytes = storages_.at(entry.storage).read();
  const at::Tensor values =
      bytes.slice(0, 0, bytes.numel() - bytes.numel() % static_cast<int64_t>(at::elementSize(type))).view(type);
  const at::Tensor view = values.as_strided(sizes, entry.strides, entry.offset);
  // A part of a shared storage is copied, so that it does not keep the rest in memory.
  return view.to(at::kFloat, false, view.numel() < values.numel()).contiguous();
}

}  // namespace misrank

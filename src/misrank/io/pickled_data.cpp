#include "misrank/io/pickled_data.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

namespace misrank {
namespace {

using Kind = Pickled::Kind;

/// Python 3 writes bytes for protocol 2 as a text of Latin-1 characters, which the pickle holds as UTF-8.
std::string bytes_of(const Pickled& value) {
  if (value.text != "_codecs.encode" || value.kind != Kind::object) return value.kind == Kind::text ? value.text : "";
  const std::string& text = value.at(0).text;
  std::string bytes;
  bytes.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<unsigned char>(text[i]);
    bytes += static_cast<char>(lead < 0x80 ? lead : (lead << 6) | (text[++i] & 0x3f));
  }
  return bytes;
}

at::Tensor to_tensor(const Pickled& data, const Pickled& dtype, const Pickled& shape, bool fortran_order) {
  static const std::map<std::string, at::ScalarType> types{
      {"f2", at::kHalf},   {"f4", at::kFloat},  {"f8", at::kDouble}, {"u1", at::kByte},
      {"u2", at::kUInt16}, {"u4", at::kUInt32}, {"u8", at::kUInt64}, {"i1", at::kChar},
      {"i2", at::kShort},  {"i4", at::kInt},    {"i8", at::kLong}};
  const auto type = types.find(dtype.at(0).text);
  if (type == types.end() || shape.items.size() > 8) return {};
  if (dtype.state != nullptr && dtype.state->at(1).text == ">") throw PickleError("an array is big-endian");

  const std::string bytes = bytes_of(data);
  std::vector<int64_t> sizes;
  auto needed = static_cast<double>(at::elementSize(type->second));
  for (const Pickled* size : shape.items) {
    if (size->as_integer() < 0 || size->integer > INT32_MAX) throw PickleError("an array has an impossible size");
    needed *= static_cast<double>(sizes.emplace_back(size->integer));
  }
  if (needed != static_cast<double>(bytes.size())) throw PickleError("an array does not fit its data");
  if (bytes.empty()) return at::empty({0}, type->second);
  if (fortran_order) std::ranges::reverse(sizes);
  const at::Tensor values = at::empty(sizes, type->second);
  std::memcpy(values.data_ptr(), bytes.data(), bytes.size());
  std::vector<int64_t> axes(sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[i] = static_cast<int64_t>(fortran_order ? axes.size() - 1 - i : i);
  return values.permute(axes);
}

class Converter {
 public:
  explicit Converter(int64_t longest_array) : longest_array_(longest_array) {}

  Json convert(const Pickled& value, int depth) {
    // Values may be shared, so a small file can describe a vast tree.
    spend(1 + std::ssize(value.text) / 16);
    if (depth > 100) throw PickleError("its data is nested too deeply");
    if (value.kind == Kind::integer) return value.integer;
    if (value.kind == Kind::real) return value.real;
    if (value.kind == Kind::text) return value.text;
    if (const at::Tensor array = numpy_array(value); array.defined()) return numbers(array);
    Json result = value.kind == Kind::sequence ? Json::array() : Json();
    if (value.kind == Kind::sequence) {
      for (const Pickled* item : value.items) result.push_back(convert(*item, depth + 1));
    } else {
      for (const auto& [key, member] : value.entries) result[key->text.substr(0, 300)] = convert(*member, depth + 1);
    }
    return result;
  }

 private:
  void spend(int64_t count) {
    budget_ -= count;
    if (budget_ < 0) throw PickleError("it describes too many values");
  }

  Json numbers(const at::Tensor& array) {
    spend(array.numel() > longest_array_ ? array.numel() / 64 : array.numel());
    if (array.numel() > longest_array_) return {};
    const at::Tensor values = array.to(at::kDouble).contiguous();
    if (values.dim() == 0) return values.item<double>();
    return std::vector(values.data_ptr<double>(), values.data_ptr<double>() + values.numel());
  }

  int64_t longest_array_;
  int64_t budget_ = 10'000'000;
};

}  // namespace

at::Tensor numpy_array(const Pickled& value) {
  if (value.kind != Kind::object || !value.text.starts_with("numpy.")) return {};
  if (value.text.ends_with(".scalar")) return to_tensor(value.at(1), value.at(0), {}, false);
  if (value.text.ends_with("._frombuffer")) {
    return to_tensor(value.at(0), value.at(1), value.at(2), value.at(3).text == "F");
  }
  if (!value.text.ends_with("._reconstruct") || value.state == nullptr) return {};
  const Pickled& state = *value.state;  // a version, the shape, the type, the order and the data
  return to_tensor(state.at(4), state.at(2), state.at(1), state.at(3).integer != 0);
}

Json plain_data(const Pickled& value, int64_t longest_array) { return Converter(longest_array).convert(value, 0); }

}  // namespace misrank

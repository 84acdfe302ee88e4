#pragma once

// Python's binary pickles, read as inert data. Nothing is imported or called: a call is kept as its name and arguments.

#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace misrank {

struct PickleError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Values may refer to each other in cycles.
struct Pickled {
  enum class Kind : uint8_t { other, integer, real, text, name, sequence, object, stored };

  Kind kind = Kind::other;
  int64_t integer = 0;                     // also of True and False
  std::string text = {};                   // of a text; the "module.name" of a name, or of what an object was made by
  std::vector<const Pickled*> items = {};  // of a sequence; an object's arguments; the id of something stored elsewhere
  std::vector<std::pair<const Pickled*, const Pickled*>> entries = {};  // of a dictionary, which is an object
  const Pickled* state = nullptr;
  double real = 0;

  /// These throw PickleError if the value is something else.
  const Pickled& at(size_t index) const;
  int64_t as_integer() const;
};

/// Reads pickles that follow each other, and owns their values.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : bytes_(bytes) {}

  const Pickled& next();
  /// Every value read so far.
  const std::deque<Pickled>& values() const { return values_; }
  /// Of the first byte after the last pickle.
  size_t position() const { return position_; }

 private:
  class Machine;

  std::string_view bytes_;
  size_t position_ = 0;
  std::deque<Pickled> values_;
};

}  // namespace misrank

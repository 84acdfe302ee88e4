#include "misrank/io/pickle.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <unordered_map>

namespace misrank {

using Kind = Pickled::Kind;

const Pickled& Pickled::at(size_t index) const {
  if (index >= items.size()) throw PickleError("a record is too short");
  return *items[index];
}

int64_t Pickled::as_integer() const {
  if (kind != Kind::integer) throw PickleError("a number is missing");
  return integer;
}

/// The stack machine of one pickle. The operations have the names that Python's pickletools gives them.
class Unpickler::Machine {
 public:
  explicit Machine(Unpickler& input) : input_(input) {}

  const Pickled& run() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (stack_.size() + marks_.size() + memo_.size() + input_.values_.size() + copied_ > most_values) {
        throw PickleError("it describes too many values");
      }
      if (!make_scalar(code) && !make_container(code) && !make_object(code) && !keep_books(code)) {
        throw PickleError(fmt::format("byte {} is not a pickle's operation", input_.position_ - 1));
      }
    }
    return *pop();
  }

 private:
  static constexpr size_t most_values = 8'000'000;  // a large checkpoint has a fiftieth of that

  bool make_scalar(char code) {
    switch (code) {
      case 'N':  // NONE
        return push({});
      case '\x88':  // NEWTRUE
      case '\x89':  // NEWFALSE
        return push({Kind::integer, code == '\x88' ? 1 : 0});
      case 'G':  // BINFLOAT
        return push({.kind = Kind::real, .real = std::bit_cast<double>(__builtin_bswap64(number<uint64_t>()))});
      case 'K':  // BININT1
        return push({Kind::integer, number<uint8_t>()});
      case 'M':  // BININT2
        return push({Kind::integer, number<uint16_t>()});
      case 'J':  // BININT
        return push({Kind::integer, number<int32_t>()});
      case '\x8a':  // LONG1
        return push_long(take(number<uint8_t>()));
      case '\x8b':  // LONG4
        return push_long(take(number<uint32_t>()));
      case 'U':     // SHORT_BINSTRING
      case 'C':     // SHORT_BINBYTES
      case '\x8c':  // SHORT_BINUNICODE
        return push_text(take(number<uint8_t>()));
      case 'T':  // BINSTRING
      case 'B':  // BINBYTES
      case 'X':  // BINUNICODE
        return push_text(take(number<uint32_t>()));
      case '\x8d':  // BINUNICODE8
      case '\x8e':  // BINBYTES8
      case '\x96':  // BYTEARRAY8
        return push_text(take(number<uint64_t>()));
      default:
        return false;
    }
  }

  bool make_container(char code) {
    switch (code) {
      case ')':     // EMPTY_TUPLE
      case ']':     // EMPTY_LIST
      case '\x8f':  // EMPTY_SET
        return push({Kind::sequence});
      case '}':  // EMPTY_DICT
        return push({Kind::object});
      case '\x85':  // TUPLE1
      case '\x86':  // TUPLE2
      case '\x87':  // TUPLE3
        return push({.kind = Kind::sequence, .items = pop_last(code - '\x84')});
      case 't':     // TUPLE
      case 'l':     // LIST
      case '\x91':  // FROZENSET
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case 'a':       // APPEND
      case 'e':       // APPENDS
      case '\x90': {  // ADDITEMS
        const std::vector<const Pickled*> items = code == 'a' ? pop_last(1) : pop_to_mark();
        top()->items.insert(top()->items.end(), items.begin(), items.end());
        return true;
      }
      case 's':    // SETITEM
      case 'u': {  // SETITEMS
        const std::vector<const Pickled*> items = code == 's' ? pop_last(2) : pop_to_mark();
        for (size_t i = 0; i + 1 < items.size(); i += 2) top()->entries.emplace_back(items[i], items[i + 1]);
        return true;
      }
      default:
        return false;
    }
  }

  bool make_object(char code) {
    switch (code) {
      case 'c': {  // GLOBAL
        const std::string_view module = line();
        return push_name(module, line());
      }
      case '\x93': {  // STACK_GLOBAL
        const std::vector<const Pickled*> parts = pop_last(2);
        return push_name(parts[0]->text, parts[1]->text);
      }
      case 'R':       // REDUCE
      case '\x81':    // NEWOBJ
      case '\x92': {  // NEWOBJ_EX
        const std::vector<const Pickled*> call = pop_last(code == '\x92' ? 3 : 2);
        copied_ += call[1]->items.size();
        return push({.kind = Kind::object, .text = call[0]->text.substr(0, longest_name), .items = call[1]->items});
      }
      case 'o':  // OBJ
        return push({.kind = Kind::object, .items = pop_to_mark()});
      case 'b': {  // BUILD
        const Pickled* state = pop();
        top()->state = state;
        return true;
      }
      case 'Q':  // BINPERSID
        return push({.kind = Kind::stored, .items = pop_last(1)});
      default:
        return false;
    }
  }

  bool keep_books(char code) {
    switch (code) {
      case '\x80':  // PROTO
      case '\x95':  // FRAME
        take(code == '\x80' ? 1 : 8);
        return true;
      case '(':  // MARK
        marks_.push_back(stack_.size());
        return true;
      case '0':  // POP
        pop();
        return true;
      case '1':  // POP_MARK
        pop_to_mark();
        return true;
      case 'q':       // BINPUT
      case 'r':       // LONG_BINPUT
      case '\x94': {  // MEMOIZE
        const size_t key = code == 'q' ? number<uint8_t>() : code == 'r' ? number<uint32_t>() : memo_.size();
        memo_[key] = top();
        return true;
      }
      case 'h':    // BINGET
      case 'j': {  // LONG_BINGET
        const auto found = memo_.find(code == 'h' ? number<uint8_t>() : number<uint32_t>());
        if (found == memo_.end()) throw PickleError("it refers to a value that it lacks");
        stack_.push_back(found->second);
        return true;
      }
      default:
        return false;
    }
  }

  std::string_view take(size_t count) {
    if (count > input_.bytes_.size() - input_.position_) throw PickleError("it ends early");
    input_.position_ += count;
    return input_.bytes_.substr(input_.position_ - count, count);
  }

  std::string_view line() {
    const std::string_view text = take(input_.bytes_.substr(input_.position_).find('\n'));
    take(1);
    return text;
  }

  template <typename Number>
  Number number() {
    Number value = 0;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  bool push(Pickled value) {
    stack_.push_back(&input_.values_.emplace_back(std::move(value)));
    return true;
  }

  bool push_text(std::string_view text) { return push({.kind = Kind::text, .text = std::string(text)}); }

  bool push_name(std::string_view module, std::string_view name) {
    return push({.kind = Kind::name,
                 .text = fmt::format("{}.{}", module.substr(0, longest_name), name.substr(0, longest_name))});
  }

  bool push_long(std::string_view bytes) {
    if (bytes.size() > 8) return push({});
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return push({Kind::integer, value});
  }

  Pickled* top() const {
    if (stack_.empty()) throw PickleError("its stack runs out");
    return stack_.back();
  }

  const Pickled* pop() { return pop_last(1)[0]; }

  std::vector<const Pickled*> pop_last(size_t count) {
    if (count > stack_.size()) throw PickleError("its stack runs out");
    std::vector<const Pickled*> items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    copied_ += count;
    return items;
  }

  std::vector<const Pickled*> pop_to_mark() {
    if (marks_.empty()) throw PickleError("its stack runs out");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop_last(stack_.size() - mark);
  }

  static constexpr size_t longest_name = 100;

  Unpickler& input_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, Pickled*> memo_;
  size_t copied_ = 0;  // references held in containers
};

const Pickled& Unpickler::next() { return Machine(*this).run(); }

}  // namespace misrank

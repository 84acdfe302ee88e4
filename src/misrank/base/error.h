#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace misrank {

/// Something that the user can put right. The message gives the place, the cause and the remedy.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

/// A model has no usable gradient. An audit goes on without one.
class GradientError : public InputError {
 public:
  using InputError::InputError;
};

/// An option that would do nothing. Where several attacks run together, it need only matter to one of them.
class IdleOption : public InputError {
 public:
  /// `name` is as it is typed, such as "--alpha" or "--set momentum".
  IdleOption(std::string name, std::string_view reason)
      : InputError("{} would do nothing, because {}. Remove it.", name, reason), option(std::move(name)) {}

  std::string option;
};

}  // namespace misrank

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace misrank {

/// One that another try may get past.
struct PassingFailure : std::runtime_error {
  explicit PassingFailure(const std::string& message, std::optional<double> wait = {})
      : std::runtime_error(message), seconds(wait) {}

  std::optional<double> seconds;  // that the server asks for first
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // with lower-case names
  std::string redirect;                        // the full address, if there is one
};

// `token` may be empty. It goes only to the host in `url`. A failed or stalled connection throws.

/// Follows no redirect.
HttpResponse http_head(const std::string& url, const std::string& token);

/// Follows redirects, and hands a successful response's body to `consume` in pieces.
HttpResponse http_get(const std::string& url, const std::string& token,
                      const std::function<void(std::string_view)>& consume);

}  // namespace misrank

#include "misrank/io/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "misrank/base/settings.h"
#include "misrank/io/files.h"

namespace misrank {
namespace {

struct Transfer {
  const std::function<void(std::string_view)>* consume;
  std::exception_ptr error = nullptr;  // exceptions must not pass through libcurl
};

size_t receive(const char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  try {
    (*transfer->consume)({data, size});
    return size;
  } catch (...) {
    transfer->error = std::current_exception();
    return 0;
  }
}

HttpResponse request(const std::string& url, const std::string& token, Transfer transfer) {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  const double patience = parse_number(environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("")).value_or(30);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "misrank/" MISRANK_VERSION);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 30L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(std::clamp(patience, 1.0, 86400.0)));
  if (const auto bundle = environment("SSL_CERT_FILE")) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  if (transfer.consume == nullptr) {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  } else {
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  }

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK && result != CURLE_HTTP_RETURNED_ERROR) {
    const std::string message =
        fmt::format("{}: {}. Check the connection and run again, or set HF_HUB_OFFLINE=1 to use only what is cached.",
                    url, curl_easy_strerror(result));
    if (std::ranges::contains(std::array{CURLE_PARTIAL_FILE, CURLE_OPERATION_TIMEDOUT, CURLE_RECV_ERROR,
                                         CURLE_GOT_NOTHING, CURLE_HTTP2_STREAM},
                              result))
      throw PassingFailure(message);
    throw std::runtime_error(message);
  }
  HttpResponse response;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  for (curl_header* header = nullptr; (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    std::string name = header->name;
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    response.headers[name] = header->value;
  }
  return response;
}

}  // namespace

HttpResponse http_head(const std::string& url, const std::string& token) { return request(url, token, {nullptr}); }

HttpResponse http_get(const std::string& url, const std::string& token,
                      const std::function<void(std::string_view)>& consume) {
  return request(url, token, {&consume});
}

}  // namespace misrank

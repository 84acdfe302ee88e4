#pragma once

// Crossing between Python and C++. C++ runs with the GIL released, and takes it back for each call into Python.

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <memory>

#include "misrank/base/error.h"
#include "misrank/base/process.h"
#include "misrank/base/progress.h"

namespace misrank::python {

namespace py = pybind11;

/// Adds InputError to the module, and translates C++ errors.
void bind_errors(py::module_& module);

/// Throws the Python exception on as it is, unless it is our own InputError.
[[noreturn]] void pass_on(const py::error_already_set& error);

/// The message of the exception being handled, if Python would see a RuntimeError. Any other is thrown on.
std::string runtime_error_in_flight();

/// A Python function that C++ can copy, call and drop without holding the GIL.
template <typename Result>
class Callback {
 public:
  explicit Callback(py::object function)
      : function_(new py::object(std::move(function)), [](const py::object* held) {
          const py::gil_scoped_acquire gil;
          delete held;
        }) {}

  template <typename... Arguments>
  Result operator()(const Arguments&... arguments) const {
    const py::gil_scoped_acquire gil;
    try {
      return (*function_)(arguments...).template cast<Result>();
    } catch (const py::error_already_set& error) {
      pass_on(error);
    }
  }

 private:
  std::shared_ptr<py::object> function_;
};

/// The setting for long work: the GIL is released, gradients are on and autocast off whatever the caller's mode,
/// notices go to sys.stderr, and Ctrl-C is heard. Everything is put back afterwards.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { console() = std::move(outer_); }

 private:
  Console outer_;
  py::gil_scoped_release released_;
  KeepFreedMemory memory_;
  RestoreThreads threads_;
  c10::InferenceMode inference_{false};
  c10::impl::ExcludeDispatchKeyGuard autocast_{c10::autocast_dispatch_keyset};
};

}  // namespace misrank::python

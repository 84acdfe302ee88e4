#include "bridge.h"

#include <torch/csrc/Exceptions.h>

#include <filesystem>

namespace misrank::python {
namespace {

py::handle input_error;

Console python_console() {
  const auto write = [](std::string_view text) {
    const py::gil_scoped_acquire gil;
    // Paths need not be UTF-8.
    py::print(py::bytes(text).attr("decode")("utf-8", "replace"), py::arg("end") = "",
              py::arg("file") = py::module_::import("sys").attr("stderr"), py::arg("flush") = true);
  };
  const auto check_interrupt = [] {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  const py::object is_terminal = py::getattr(py::module_::import("sys").attr("stderr"), "isatty", py::none());
  return {write, !is_terminal.is_none() && is_terminal().cast<bool>(), check_interrupt};
}

}  // namespace

void bind_errors(py::module_& module) {
  input_error = py::register_local_exception<InputError>(module, "InputError", PyExc_ValueError);
  input_error.attr("__module__") = "misrank";
  input_error.attr("__doc__") = "Bad input. The message gives the place, the cause and the remedy.";
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const std::filesystem::filesystem_error& error) {
      PyErr_SetString(PyExc_OSError, error.what());
    } catch (const c10::Error&) {
      torch::translate_exception_to_python(std::current_exception());
    } catch (const python_error&) {  // from the user's own backward function
      torch::translate_exception_to_python(std::current_exception());
    }
  });
}

void pass_on(const py::error_already_set& error) {
  if (error.matches(input_error)) throw InputError("{}", py::str(error.value()).cast<std::string>());
  throw error;
}

std::string runtime_error_in_flight() {
  const py::gil_scoped_acquire gil;
  torch::translate_exception_to_python(std::current_exception());
  const py::error_already_set error;
  if (!error.matches(PyExc_RuntimeError)) pass_on(error);
  return py::repr(error.value()).cast<std::string>() + ".";
}

Session::Session() : outer_(std::exchange(console(), python_console())) {}

}  // namespace misrank::python

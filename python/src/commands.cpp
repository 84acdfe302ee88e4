// Python's keyword arguments arrive as the command line's words, so both front ends have one set of options and checks.

#include "misrank/runs/commands.h"

#include "arguments.h"
#include "bindings.h"
#include "misrank/data/sequence.h"
#include "misrank/report/listing.h"
#include "misrank/report/report.h"
#include "misrank/report/tables.h"
#include "misrank/runs/craft/tensor_attack.h"
#include "program.h"

namespace misrank::python {
namespace {

using Words = std::vector<std::string>;

/// `find` gives the model for a name, or None.
auto model_finder(const py::object& find) {
  return [callback = Callback<std::optional<HeldModel>>(find)](const std::string& name, bool identify) {
    const std::optional<HeldModel> held = callback(name);
    return held ? held->open(name, identify) : nullptr;
  };
}

/// `element` gives the fields of an Example for an index.
auto sequence_reader(int64_t size, const py::object& element) {
  using Fields = std::tuple<decltype(Example::image), Words, std::optional<std::string>, std::optional<std::string>>;
  return [size, callback = Callback<Fields>(element)] {
    return read_sequence(size, [callback](int64_t index) {
      const auto [image, captions, label, text] = callback(index);
      return Example{image, captions, label, text};
    });
  };
}

Options make_options(const Words& words, const py::object& find,
                     const std::optional<std::pair<int64_t, py::object>>& sequence,
                     const std::vector<std::shared_ptr<AttackInfo>>& own) {
  Options options = cli::parse_arguments(words).value_or(cli::Arguments()).options;
  options.find_model = model_finder(find);
  options.own_attacks.assign(own.begin(), own.end());
  if (sequence) {
    options.data.reset();
    options.read_data = sequence_reader(sequence->first, sequence->second);
  }
  return options;
}

py::tuple run_on_tensors(const TensorAttack& attack, const at::Tensor& images, const std::vector<Words>& captions) {
  const TensorAttack::Result crafted = [&] {
    const Session session;
    return attack(images, captions);
  }();
  py::dict cost;
  for (const auto& [name, counter] : cost_counters) cost[name] = crafted.cost.*counter;
  return py::make_tuple(crafted.images, crafted.captions, cost);
}

}  // namespace

void bind_commands(py::module_& module) {
  const py::call_guard<Session> session;
  py::class_<Options>(module, "Options").def(py::init(&make_options));
  module.def("attack", [](const Options& options) { return to_text(attack(options)); }, session);
  module.def("audit", [](const Options& options) { return to_text(audit_and_report(options)); }, session);
  module.def("evaluate", [](const Options& options) { return to_text(evaluate(options)); }, session);
  module.def("import_run", [](const Options& options) { return to_text(import_run(options)); }, session);
  module.def("train", [](const Options& options) { return to_text(train(options)); }, session);
  module.def("report", write_report, session);
  module.def("embed", embed, session);
  module.def(
      "verify",
      [](const std::string& folder) {
        const Verification found = verify(folder);
        return std::pair(found.problems, found.summary);
      },
      session);
  module.def("listing", format_listing);
  module.def("format_results", [](const std::string& json) { return format_results(Document::parse(json)); });
  module.def("run_program", [](const Words& words, const py::object& find) {
    const auto finder = model_finder(find);
    const py::gil_scoped_release released;
    return cli::run_program(words, finder);
  });
  py::class_<TensorAttack>(module, "TensorAttack")
      .def(py::init([](const Options& options) {
        const Session setting;
        return std::make_unique<TensorAttack>(options);
      }))
      .def("__call__", run_on_tensors);
}

}  // namespace misrank::python

PYBIND11_MODULE(_core, module) {
  using namespace misrank::python;
  module.attr("version") = MISRANK_VERSION;
  bind_errors(module);
  bind_models(module);
  bind_own_attacks(module);
  bind_commands(module);
}

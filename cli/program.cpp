#include "program.h"

#include <c10/util/Exception.h>

#include <iostream>

#include "arguments.h"
#include "misrank/base/error.h"
#include "misrank/base/process.h"
#include "misrank/base/progress.h"
#include "misrank/report/listing.h"
#include "misrank/report/report.h"
#include "misrank/report/tables.h"
#include "misrank/runs/setup/team.h"

namespace misrank::cli {
namespace {

enum Status : uint8_t { done = 0, check_failed = 1, bad_input = 2, other_failure = 3 };

Status run(const Arguments& arguments) {
  Status status = done;
  if (arguments.command == "list") {
    std::cout << format_listing(arguments.subject);
  } else if (arguments.command == "embed") {
    std::cout << embed(arguments.options) << '\n';
  } else if (arguments.command == "report") {
    write_report(arguments.options);
    std::cout << "Wrote " << arguments.options.out << ".\n";
  } else if (arguments.command == "train") {
    const Document record = train(arguments.options);
    std::cout << (arguments.json ? to_text(record) : format_training(record, arguments.options.out));
  } else if (arguments.command == "audit") {
    const Document results = audit_and_report(arguments.options);
    std::cout << (arguments.json ? to_text(results) : format_results(results));
    if (!passes_gate(results)) status = check_failed;
  } else if (arguments.command == "verify") {
    const Verification found = verify(arguments.subject);
    for (const std::string& problem : found.problems) std::cout << problem << '\n';
    if (!found.problems.empty()) return check_failed;
    std::cout << found.summary << '\n';
  } else {
    const auto command = arguments.command == "attack" ? attack : arguments.command == "import" ? import_run : evaluate;
    const Document results = command(arguments.options);
    std::cout << (arguments.json ? to_text(results) : format_results(results));
  }
  if (!std::cout.flush()) throw std::runtime_error("Standard output cannot be written.");
  return status;
}

void help(const Arguments& arguments) {
  console().write = [](std::string_view) {};
  if (arguments.command == "embed") embed(arguments.options);
  if (arguments.command == "audit") audit(arguments.options);
  if (arguments.command == "attack") attack(arguments.options);
  if (arguments.command == "eval") evaluate(arguments.options);
}

Status fail(Status status, std::string_view message) {
  std::cerr << "misrank: " << message << '\n';
  return status;
}

}  // namespace

int run_program(const std::vector<std::string>& words, const decltype(Options::find_model)& find_model) {
  const KeepFreedMemory memory;
  try {
    std::optional<Arguments> arguments = parse_arguments(words);
    if (!arguments) return done;
    arguments->options.find_model = find_model;
    // Under torchrun or srun the first process speaks for all, and does alone what cannot be shared out.
    if (Team().rank == 0) return run(*arguments);
    arguments->options.helps = true;
    help(*arguments);
    return done;
  } catch (const InputError& error) {
    return fail(bad_input, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    const std::string problem = fmt::format("{}: {}.", error.path1().string(), error.code().message());
    if (is_full(error.code()))
      return fail(other_failure, problem + " Make room, and run the command again to continue.");
    return fail(bad_input, problem + " Check the path and its permissions.");
  } catch (const c10::Error& error) {
    return fail(other_failure, error.what_without_backtrace());
  } catch (const std::exception& error) {
    return fail(other_failure, error.what());
  }
}

}  // namespace misrank::cli

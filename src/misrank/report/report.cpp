#include "misrank/report/report.h"

#include <algorithm>
#include <cctype>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/report/page/page.h"
#include "misrank/report/table_files.h"
#include "misrank/runs/audit/audit_folder.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/setup/output.h"

namespace misrank {
namespace {

void refuse_idle_options(const Options& options, bool is_page) {
  const bool runs_models = options.gradcam || options.flatness;
  if (runs_models && !is_page)
    throw IdleOption(options.gradcam ? "--gradcam" : "--flatness", "only an .html report has pictures");
  if (options.sample && !options.flatness) throw IdleOption("--sample", "there is no --flatness");
  for (const auto& [name, given] :
       {std::pair("--model", !options.models.empty()), {"--device", options.device != "auto"}}) {
    if (given && !runs_models) throw IdleOption(name, "no model runs without --gradcam or --flatness");
  }
  if (options.precision != "auto" && !options.flatness) throw IdleOption("--precision", "there is no --flatness");
  if (options.batch) throw IdleOption("--batch", "a report takes one image at a time");
}

}  // namespace

void write_report(const Options& options) {
  static const std::map<std::string, std::string (*)(const std::vector<Outcome>&)> table_formats{
      {".csv", to_csv}, {".md", to_markdown}, {".tex", to_latex}};
  const fs::path out = options.out;
  std::string extension = out.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const bool is_page = extension == ".html" || extension == ".htm";
  if ((!is_page && !table_formats.contains(extension)) || fs::is_directory(out)) {
    throw InputError("--out {}: expected the name of an .html, .csv, .md or .tex file.", options.out);
  }
  refuse_idle_options(options, is_page);
  check_new_file(options);
  const fs::path folder = fs::absolute(out).parent_path();
  if ((out.filename() == "ranks.csv" && fs::exists(folder / "run.json")) ||
      (out.filename() == "queries.csv" && fs::exists(folder / "audit.json"))) {
    throw InputError("--out {}: is one of the results' own files. Choose another name.", options.out);
  }
  const std::vector<Outcome> outcomes = read_outcomes(options.folders);
  std::set<fs::path> outdated;  // a page says so itself
  for (const Outcome& outcome : outcomes) {
    const std::string warning = outcome.is_audit() && !is_page ? describe_outdated_suite(outcome.record) : "";
    if (!warning.empty() && outdated.insert(outcome.folder).second) notice(outcome.folder.string() + ": " + warning);
  }
  fs::create_directories(folder);
  AtomicFile file(out);  // first, so that a bad place is found before any model runs
  file.append(is_page ? render_page(outcomes, options) : table_formats.at(extension)(outcomes));
  file.commit();
}

Document audit_and_report(const Options& options) {
  Document results = audit(options);
  Options page;
  page.folders = {options.out};
  page.out = fs::path(options.out) / "report.html";
  page.overwrite = true;
  try {
    write_report(page);
    notice("The report is " + page.out);
  } catch (const InputError& error) {  // the verdict stands without it
    notice(fmt::format("There is no report. {}", error.what()));
  }
  return results;
}

}  // namespace misrank

// A stand-in for CUDA's driver and run-time compiler, to preload with simulated_gpu.cpp. It compiles kernels for the
// CPU, after simulated_cuda.h. It so checks their arithmetic and indices, and nothing about races or speed.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <format>
#include <fstream>
#include <regex>
#include <string>

namespace {

constexpr int architecture = 90;

using Launcher = void (*)(unsigned blocks, unsigned layers, void** arguments);

struct Program {
  std::string source;
  void* library = nullptr;  // whose address is the "machine code"
};

/// Stores a function's result, and gives the status of success.
template <typename Value>
int give(Value* place, std::type_identity_t<Value> value) {
  *place = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void simulated_driver() {}  // by which it is known to be loaded

int cuInit(unsigned /*flags*/) { return 0; }
int cuDeviceGet(int* device, int number) { return give(device, number); }
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  constexpr int major = 75;
  return give(value, attribute == major ? architecture / 10 : architecture % 10);
}
int cuDevicePrimaryCtxRetain(void** context, int /*device*/) { return give(context, nullptr); }
int cuCtxSetCurrent(void* /*context*/) { return 0; }
int cuModuleLoadData(void** module, void* const* code) { return give(module, *code); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = dlsym(module, std::format("launch_{}", name).c_str());
  return *function == nullptr ? 1 : 0;
}
int cuLaunchKernel(Launcher launch, unsigned blocks, unsigned layers, unsigned /*depth*/, unsigned /*threads*/,
                   unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, void* /*stream*/, void** arguments,
                   void** /*extra*/) {
  launch(blocks, layers, arguments);
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) { return give(count, 1); }
int nvrtcGetSupportedArchs(int* known) { return give(known, architecture); }
int nvrtcCreateProgram(Program** program, const char* source, const char* /*name*/, int /*headers*/,
                       const char** /*sources*/, const char** /*names*/) {
  return give(program, new Program{source});
}
int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}
int nvrtcCompileProgram(Program* program, int /*count*/, const char** /*options*/) {
  static int number = 0;
  const std::string path = std::filesystem::temp_directory_path() / std::format("kernels-{}-{}", getpid(), ++number);
  const std::string launchers = std::regex_replace(
      program->source, std::regex(R"(\nKERNEL (\w+))"),
      R"(extern "C" void launch_$1(unsigned x, unsigned y, void** a) { simulated::launch($1, x, y, a); })",
      std::regex_constants::format_no_copy);
  std::ofstream(path + ".cpp") << program->source << launchers;
  const std::string command = std::format(
      "LD_PRELOAD= '{0}' -std=c++23 -O1 -w -shared -fPIC -fno-strict-aliasing -include '{1}' '{2}.cpp' -o '{2}.so'",
      COMPILER, HEADER, path);
  if (std::system(command.c_str()) == 0) program->library = dlopen((path + ".so").c_str(), RTLD_NOW);  // NOLINT
  for (const char* extension : {".cpp", ".so"}) std::filesystem::remove(path + extension);
  return program->library == nullptr ? 1 : 0;
}
int nvrtcGetProgramLogSize(Program* /*program*/, size_t* size) { return give(size, 1); }
int nvrtcGetProgramLog(Program* /*program*/, char* log) { return give(log, '\0'); }
int nvrtcGetCUBINSize(Program* /*program*/, size_t* size) { return give(size, sizeof(void*)); }
int nvrtcGetCUBIN(Program* program, void** code) { return give(code, program->library); }
}
// NOLINTEND(readability-identifier-naming)

// Runs capture_fuzzer.py in an embedded Python, and shows libFuzzer which of its lines follow which.
#include <Python.h>
#include <frameobject.h>

#include <array>

#include "tests/fuzz/input.hpp"

namespace metaroce::fuzz {
namespace {

[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 1 << 14> edges;
size_t last_place = 0;

int trace(PyObject* /*self*/, PyFrameObject* frame, int what, PyObject* /*argument*/) {
  if (what != PyTrace_LINE) return 0;
  PyCodeObject* const code = PyFrame_GetCode(frame);
  const size_t place = PyObject_Hash(code->co_name) + PyFrame_GetLineNumber(frame) * size_t{7919};
  Py_DECREF(code);
  ++edges[(place ^ last_place) % edges.size()];
  last_place = place >> 1;
  return 0;
}

PyObject* checked(PyObject* result) {
  if (result == nullptr) PyErr_Print();
  expect(result != nullptr, "Python has raised an exception");
  return result;
}

PyObject* start() {
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.write_bytecode = 0;
  config.use_hash_seed = 1;
  PyConfig_SetBytesString(&config, &config.program_name, METAROCE_PYTHON);
  expect(!PyStatus_Exception(Py_InitializeFromConfig(&config)), "Python does not start");
  PyConfig_Clear(&config);
  for (const char* folder :
       {SOURCE_DIR "/tests/support", SOURCE_DIR "/tests/check", SOURCE_DIR "/tests/fuzz"}) {
    PyList_Insert(PySys_GetObject("path"), 0, PyUnicode_FromString(folder));
  }
  PyObject* const module = checked(PyImport_ImportModule("capture_fuzzer"));
  PyEval_SetTrace(trace, nullptr);
  return module;
}

}  // namespace

void run(Input input) {
  static PyObject* const module = start();
  const auto bytes = input.bytes();
  last_place = 0;
  Py_DECREF(checked(PyObject_CallMethod(
      module, "run", "N",
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)))));
}

}  // namespace metaroce::fuzz

// Python keeps its objects where LeakSanitizer does not look.
extern "C" int __lsan_is_turned_off() { return 1; }  // NOLINT(bugprone-reserved-identifier)

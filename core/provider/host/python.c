/* The engine that is a Python backend. This file finds an interpreter; qnnkit.provider.bridge then
 * fills in the table.
 *
 * qnnkit.library_path leaves a record beside the library, of NUL-terminated strings: libpython's
 * path (empty if there is none), the interpreter's path, the backend's name, and then sys.path.
 * Python is reached through dlsym and its stable ABI, so one build serves every version. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "qp_engine.h"

#define RECORD_SUFFIX ".record"

/* Evaluated with the record's path and the addresses to fill in. It borrows only the standard
 * library, so that it can still say what went wrong where qnnkit itself has gone. */
static const char bootstrap[] =
    "import importlib.util, os, sys\n"
    "try:\n"
    "    _, _, backend, *folders = os.fsdecode(record).split('\\0')[:-1]\n"
    "    if embedded:\n"
    "        sys.path[:] = folders\n"
    "    elif not importlib.util.find_spec('qnnkit'):\n"
    "        sys.path += [folder for folder in folders if folder not in sys.path]\n"
    "    from qnnkit.provider.bridge import attach\n"
    "    attach(backend, engine)\n"
    "    problem = b''\n"
    "except BaseException as error:\n"
    "    problem = f'{type(error).__name__}: {error}'.encode(errors='replace')\n";

typedef struct PyObject PyObject;

#define PYTHON_FUNCTIONS(X)                                            \
  X(int, Py_IsInitialized, (void))                                     \
  X(void, Py_InitializeEx, (int))                                      \
  X(void, Py_SetProgramName, (const wchar_t *))                        \
  X(wchar_t *, Py_DecodeLocale, (const char *, size_t *))              \
  X(void *, PyEval_SaveThread, (void))                                 \
  X(int, PyGILState_Ensure, (void))                                    \
  X(void, PyGILState_Release, (int))                                   \
  X(PyObject *, PyEval_GetBuiltins, (void))                            \
  X(PyObject *, Py_BuildValue, (const char *, ...))                    \
  X(PyObject *, PyBytes_FromStringAndSize, (const char *, ptrdiff_t))  \
  X(PyObject *, Py_CompileString, (const char *, const char *, int))   \
  X(PyObject *, PyEval_EvalCode, (PyObject *, PyObject *, PyObject *)) \
  X(PyObject *, PyDict_GetItemString, (PyObject *, const char *))      \
  X(char *, PyBytes_AsString, (PyObject *))                            \
  X(void, PyErr_Clear, (void))                                         \
  X(void, Py_DecRef, (PyObject *))

#define DECLARE(result, name, parameters) static result(*name) parameters;
PYTHON_FUNCTIONS(DECLARE)

static qp_engine engine;
static bool attached;
static char library[PATH_MAX];

#define FAIL(...) (snprintf(call->message, sizeof call->message, __VA_ARGS__), false)

/* Python keeps pointers into this library and is never finalised, so the library stays loaded. Its
 * path is resolved now, before the process can change its folder. */
__attribute__((constructor)) static void stay_loaded(void) {
  Dl_info self;
  if (!dladdr(&engine, &self) || !realpath(self.dli_fname, library)) return;
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
}

/* The record with two more NULs after it, so that a cut one reads as empty strings. */
static char *read_record(size_t *size) {
  char path[sizeof library + sizeof RECORD_SUFFIX];
  snprintf(path, sizeof path, "%s" RECORD_SUFFIX, library);
  FILE *file = fopen(path, "rbe");
  if (!file) return NULL;
  long length = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
  char *record = length < 0 ? NULL : calloc(1, (size_t)length + 2);
  rewind(file);
  if (record) *size = fread(record, 1, (size_t)length, file);
  fclose(file);
  return record;
}

static bool find_python(qp_call *call, const char *libpython, const char *interpreter) {
  void *scope = RTLD_DEFAULT;
  if (!dlsym(scope, "Py_IsInitialized")) {
    if (!*libpython)
      return FAIL(
          "%s has no shared libpython, so %s works only inside a Python process. For a C program, call "
          "qnnkit.library_path in a Python built with --enable-shared.",
          interpreter, library);
    /* Global, because extension modules look for Python's symbols there. */
    if (!(scope = dlopen(libpython, RTLD_NOW | RTLD_GLOBAL)))
      return FAIL("Python cannot be loaded: %s. Call qnnkit.library_path again.", dlerror());
  }
#define LOOK_UP(result, name, parameters) \
  if (!(name = (result(*) parameters)dlsym(scope, #name))) return FAIL("This Python lacks " #name ".");
  PYTHON_FUNCTIONS(LOOK_UP)
  return true;
}

static bool run_bootstrap(qp_call *call, const char *record, size_t size, bool embedded) {
  enum { FILE_INPUT = 257 };
  int state = PyGILState_Ensure();
  PyObject *names = Py_BuildValue("{sOsNsKsi}", "__builtins__", PyEval_GetBuiltins(), "record",
                                  PyBytes_FromStringAndSize(record, (ptrdiff_t)size), "engine",
                                  (unsigned long long)(uintptr_t)&engine, "embedded", embedded);
  PyObject *code = names ? Py_CompileString(bootstrap, "<qnnkit provider>", FILE_INPUT) : NULL;
  PyObject *result = code ? PyEval_EvalCode(code, names, names) : NULL;
  const char *problem = result ? PyBytes_AsString(PyDict_GetItemString(names, "problem")) : "Python failed";
  bool fine = !*problem || FAIL("%s cannot start its backend: %s. Call qnnkit.library_path again.", library, problem);
  PyErr_Clear();
  Py_DecRef(result);
  Py_DecRef(code);
  Py_DecRef(names);
  PyGILState_Release(state);
  return fine;
}

static bool attach(qp_call *call) {
  static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
  size_t size = 0;
  char *record = read_record(&size);
  if (!record)
    return FAIL("%s" RECORD_SUFFIX " cannot be read. Load the library from where qnnkit.library_path puts it.",
                library);
  const char *libpython = record, *interpreter = record + strlen(record) + 1;

  pthread_mutex_lock(&starting);
  bool found = find_python(call, libpython, interpreter), embedded = found && !Py_IsInitialized();
  if (embedded) {
    /* The host's PYTHONHOME and PYTHONPATH are meant for some other Python. */
    int *ignore_environment = dlsym(RTLD_DEFAULT, "Py_IgnoreEnvironmentFlag");
    if (ignore_environment) *ignore_environment = 1;
    Py_SetProgramName(Py_DecodeLocale(interpreter, NULL));
    Py_InitializeEx(0); /* the host keeps its signal handlers */
    PyEval_SaveThread();
  }
  /* Not held any longer: a thread that has the GIL may be waiting for it. Attaching twice is harmless. */
  pthread_mutex_unlock(&starting);

  bool fine = found && run_bootstrap(call, record, size, embedded);
  free(record);
  return fine;
}

const qp_engine *qp_start_engine(qp_call *call) {
  if (!__atomic_load_n(&attached, __ATOMIC_ACQUIRE)) {
    if (!attach(call)) return NULL;
    __atomic_store_n(&attached, true, __ATOMIC_RELEASE);
  }
  return &engine;
}

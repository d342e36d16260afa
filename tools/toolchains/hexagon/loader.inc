/* dlopen for a static program, so that the emulator runs the very libraries that are made for the DSP.
 * A library is code, so it is trusted once its header is right. It may import only what `exports` lists, and must have
 * the layout that the DSP's own loader is reported to demand. */
#include <dlfcn.h>
#include <elf.h>

enum { PAGE_BYTES = 4096, MOST_SEGMENTS = 2 };
enum { HEXAGON_MACHINE = 164, RELOCATE_WORD = 6, RELOCATE_DATA = 33, RELOCATE_JUMP = 34, RELOCATE_RELATIVE = 35 };

typedef struct library {
  char *base;
  size_t size, code_size;
  uint32_t dynamic[DT_NUM]; /* By tag. */
} library;

#define EXPORT(name) {#name, name}
#define WRAPPED(name) {"__wrap_" #name, name}

static const struct {
  const char *name;
  void *address;
} exports[] = {EXPORT(memcpy),  EXPORT(memset),  EXPORT(dlopen),   EXPORT(dlsym),     EXPORT(dlclose), EXPORT(dlerror),
               WRAPPED(malloc), WRAPPED(calloc), WRAPPED(realloc), WRAPPED(memalign), WRAPPED(free),
               EXPORT(HAP_perf_get_time_us)};

/* A program that stands in for more of the DSP defines this. */
__attribute__((weak)) void *more_exports(const char *name);

static char error[256];

static void *refuse(const char *cause, const char *subject) {
  char *at = error;
  while (*cause) *at++ = *cause++;
  while (*subject && at < error + sizeof error - 1) *at++ = *subject++;
  *at = 0;
  return NULL;
}

char *dlerror(void) { return error; }

static int same_name(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

static const Elf32_Sym *symbol_at(const library *self, size_t index) {
  return (const Elf32_Sym *)(self->base + self->dynamic[DT_SYMTAB]) + index;
}

static const char *name_of(const library *self, const Elf32_Sym *symbol) {
  return self->base + self->dynamic[DT_STRTAB] + symbol->st_name;
}

static void *resolve(const library *self, const Elf32_Sym *symbol) {
  if (symbol->st_shndx != SHN_UNDEF) return self->base + symbol->st_value;
  for (size_t i = 0; i < sizeof exports / sizeof *exports; i++)
    if (same_name(exports[i].name, name_of(self, symbol))) return exports[i].address;
  void *offered = more_exports ? more_exports(name_of(self, symbol)) : NULL;
  return offered ? offered : refuse("the emulated DSP has no function ", name_of(self, symbol));
}

static void *relocate(library *self, int table_tag, int size_tag) {
  const Elf32_Rela *entries = (const Elf32_Rela *)(self->base + self->dynamic[table_tag]);
  for (size_t i = 0; i < self->dynamic[size_tag] / sizeof *entries; i++) {
    uint32_t type = ELF32_R_TYPE(entries[i].r_info);
    if (type != RELOCATE_WORD && (type < RELOCATE_DATA || type > RELOCATE_RELATIVE)) return refuse("it has an unknown relocation", "");
    if (entries[i].r_offset < self->code_size) return refuse("it has a relocation in its code", "");
    char *target = type == RELOCATE_RELATIVE ? self->base : resolve(self, symbol_at(self, ELF32_R_SYM(entries[i].r_info)));
    if (!target) return NULL;
    *(char **)(self->base + entries[i].r_offset) = target + entries[i].r_addend;
  }
  return self;
}

static void *load(library *self, const char *file) {
  const Elf32_Ehdr *header = (const Elf32_Ehdr *)file;
  if (header->e_machine != HEXAGON_MACHINE || header->e_type != ET_DYN) return refuse("it is not a Hexagon library", "");
  const Elf32_Phdr *first = (const Elf32_Phdr *)(file + header->e_phoff), *end = first + header->e_phnum;
  size_t segments = 0;
  for (const Elf32_Phdr *segment = first; segment < end; segment++) {
    if (segment->p_type != PT_LOAD) continue;
    if (segment->p_vaddr % PAGE_BYTES || segment->p_offset % PAGE_BYTES || ++segments > MOST_SEGMENTS)
      return refuse("it needs at most two segments, each starting on a 4 KiB page: build it again", "");
    if (!(segment->p_flags & PF_W)) self->code_size = segment->p_vaddr + segment->p_memsz;
    self->size = segment->p_vaddr + segment->p_memsz;
  }
  /* The emulator's pages are too large to protect each segment, so `relocate` checks what it writes to. */
  self->base = mmap(NULL, self->size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (self->base == MAP_FAILED) return refuse("there is no room for it", "");
  for (const Elf32_Phdr *segment = first; segment < end; segment++) {
    if (segment->p_type == PT_LOAD) memcpy(self->base + segment->p_vaddr, file + segment->p_offset, segment->p_filesz);
    if (segment->p_type != PT_DYNAMIC) continue;
    for (const Elf32_Dyn *entry = (const Elf32_Dyn *)(file + segment->p_offset); entry->d_tag; entry++)
      if ((uint32_t)entry->d_tag < DT_NUM) self->dynamic[entry->d_tag] = entry->d_un.d_val;
  }
  if (!self->dynamic[DT_HASH]) return refuse("it was not linked with --hash-style=sysv", "");
  if (!relocate(self, DT_RELA, DT_RELASZ) || !relocate(self, DT_JMPREL, DT_PLTRELSZ)) return NULL;
  void (**constructors)(void) = (void (**)(void))(self->base + self->dynamic[DT_INIT_ARRAY]);
  for (size_t i = 0; i < self->dynamic[DT_INIT_ARRAYSZ] / sizeof *constructors; i++) constructors[i]();
  return self;
}

void *dlopen(const char *path, int flags) {
  (void)flags;
  int descriptor = open(path, O_RDONLY);
  size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
  char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (file == MAP_FAILED) return refuse("cannot read ", path);
  library *self = malloc(sizeof *self); /* Fresh from mmap, so zeroed. */
  void *loaded = self ? load(self, file) : refuse("there is no room for it", "");
  if (self && !loaded) dlclose(self);
  munmap(file, size);
  return loaded;
}

void *dlsym(void *restrict handle, const char *restrict name) {
  const library *self = handle;
  size_t count = ((const uint32_t *)(self->base + self->dynamic[DT_HASH]))[1];
  for (const Elf32_Sym *symbol = symbol_at(self, 0); symbol < symbol_at(self, count); symbol++)
    if (symbol->st_shndx != SHN_UNDEF && same_name(name_of(self, symbol), name)) return self->base + symbol->st_value;
  return NULL;
}

int dlclose(void *handle) {
  library *self = handle;
  if (self->size) munmap(self->base, self->size);
  free(self);
  return 0;
}

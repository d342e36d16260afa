/* A handle is a serial number, never an address: so a stale or foreign one is simply not found. */
#include "provider.h"

static qp_object **objects; /* by rising serial */
static uint32_t count, capacity, last_serial;

/* Differs between the libraries of one process, so that each refuses the others' handles. */
static uintptr_t origin(void) { return (uintptr_t)&objects << (sizeof(uintptr_t) * 2); }

uint32_t qp_serial(Qnn_Handle_t handle) { return (uint32_t)((uintptr_t)handle - origin()); }

Qnn_Handle_t qp_handle_of(uint32_t serial) { return (Qnn_Handle_t)(origin() + serial); }

static uint32_t first_at_or_after(uint32_t serial) {
  uint32_t low = 0, high = count;
  while (low < high) {
    uint32_t middle = low + (high - low) / 2;
    if (qp_serial(objects[middle]->handle) < serial) low = middle + 1;
    else high = middle;
  }
  return low;
}

static qp_object *find(Qnn_Handle_t handle, qp_kind kind) {
  uint32_t index = first_at_or_after(qp_serial(handle));
  qp_object *object = index < count ? objects[index] : NULL;
  return object && object->handle == handle && object->kind == kind ? object : NULL;
}

static qp_object *find_child(const qp_object *parent, qp_kind kind, uint32_t after) {
  for (uint32_t i = first_at_or_after(after + 1); i < count; i++)
    if (objects[i]->parent == parent && objects[i]->kind == kind) return objects[i];
  return NULL;
}

static void withdraw(const qp_object *object) {
  count--;
  for (uint32_t i = first_at_or_after(qp_serial(object->handle)); i < count; i++) objects[i] = objects[i + 1];
}

static bool make_room(void) {
  if (count < capacity) return true;
  qp_object **larger = qp_platform_allocate((2 * capacity + 16) * sizeof *objects);
  if (!larger) return false;
  for (uint32_t i = 0; i < count; i++) larger[i] = objects[i];
  qp_platform_free(objects);
  objects = larger;
  capacity = 2 * capacity + 16;
  return true;
}

void *qp_new(qp_kind kind, size_t size, qp_object *parent, void (*clean_up)(void *object)) {
  qp_object *object = qp_platform_allocate(size);
  if (object)
    *object =
        (qp_object){.kind = kind, .parent = parent, .logger = parent ? parent->logger : NULL, .clean_up = clean_up};
  return object;
}

qp_code qp_publish(qp_object *object, Qnn_Handle_t *handle) {
  qp_platform_lock();
  bool fits = last_serial < UINT32_MAX - 1 && make_room();
  if (fits) {
    *handle = object->handle = qp_handle_of(++last_serial);
    objects[count++] = object;
    if (object->parent) object->parent->children++;
  }
  qp_platform_unlock();
  if (fits) return QNN_SUCCESS;
  qp_discard(object);
  return qp_out_of_memory(NULL);
}

void qp_discard(qp_object *object) {
  if (object->clean_up) object->clean_up(object);
  qp_platform_free(object);
}

void *qp_hold(Qnn_Handle_t handle, qp_kind kind) {
  qp_platform_lock();
  qp_object *object = find(handle, kind);
  if (object) object->users++;
  qp_platform_unlock();
  return object;
}

void qp_drop(void *held) {
  qp_object *object = held;
  if (!object) return;
  qp_platform_lock();
  if (--object->users == 0) qp_platform_wake();
  qp_platform_unlock();
}

void *qp_next_child(const qp_object *parent, qp_kind kind, void *previous) {
  qp_platform_lock();
  qp_object *next = find_child(parent, kind, previous ? qp_serial(((qp_object *)previous)->handle) : 0);
  if (next) next->users++;
  qp_platform_unlock();
  qp_drop(previous);
  return next;
}

/* Called with the lock, which it gives up while it waits and while the object cleans up. */
static void destroy(qp_object *object) {
  withdraw(object);
  while (object->users) qp_platform_wait();
  for (qp_kind kind = 0; kind < QP_KINDS && object->children; kind++)
    for (qp_object *child; (child = find_child(object, kind, 0));) destroy(child);
  while (object->children) qp_platform_wait(); /* those that other threads are destroying */

  qp_object *parent = object->parent;
  qp_platform_unlock();
  qp_discard(object);
  qp_platform_lock();
  if (parent && --parent->children == 0) qp_platform_wake();
}

bool qp_destroy(Qnn_Handle_t handle, qp_kind kind) {
  qp_platform_lock();
  qp_object *object = find(handle, kind);
  bool found = object != NULL;
  if (found) destroy(object);
  qp_platform_unlock();
  return found;
}

qp_code qp_destroy_idle(Qnn_Handle_t handle, qp_kind kind, qp_code invalid, qp_code busy) {
  qp_platform_lock();
  qp_object *object = find(handle, kind);
  qp_code code = !object ? invalid : object->users ? busy : QNN_SUCCESS;
  if (!code) destroy(object);
  qp_platform_unlock();
  if (code == invalid) return qp_bad_handle(code, kind);
  if (code) return qp_fail(NULL, code, "This handle is in use. Free what uses it, or let the call that has it end.");
  return QNN_SUCCESS;
}

/* Profiles. Each watched call leaves one event, followed by its children from the engine. */
#include "provider.h"

/* An event's id is its profile's serial, then the number of events that came before it there. */
struct qp_profile {
  qp_object object;
  QnnProfile_Level_t level;
  uint64_t limit;
  const qp_graph *bound_to;
  bool busy; /* with a call that was given its handle */
  qp_event *events;
  QnnProfile_EventId_t *ids, *top_ids;
  uint32_t count, top_count, capacity, cleared;
};

/* Replaces an array by a larger one. Where memory runs out, profiles lose events and calls go on. */
static bool enlarge(void *array_address, size_t item, uint32_t count, uint32_t capacity) {
  void **array = array_address, *larger = qp_platform_allocate(capacity * item);
  if (!larger) return false;
  if (count) __builtin_memcpy(larger, *array, count * item);
  qp_platform_free(*array);
  *array = larger;
  return true;
}

static void clear(qp_profile *profile) {
  for (uint32_t i = 0; i < profile->count; i++) qp_platform_free((void *)profile->events[i].data.identifier);
  profile->cleared += profile->count;
  profile->count = profile->top_count = 0;
}

static void clean_up(void *object) {
  qp_profile *profile = object;
  clear(profile);
  qp_platform_free(profile->events);
  qp_platform_free(profile->ids);
  qp_platform_free(profile->top_ids);
}

/* Takes over the event's name, and frees it if the event is not kept. */
static bool append(qp_profile *profile, qp_event event) {
  uint32_t count = profile->count, larger = 2 * count + 16;
  if (count == profile->capacity && count < profile->limit && enlarge(&profile->events, sizeof event, count, larger) &&
      enlarge(&profile->ids, sizeof *profile->ids, count, larger) &&
      enlarge(&profile->top_ids, sizeof *profile->ids, profile->top_count, larger))
    profile->capacity = larger;
  if (count == profile->capacity || count >= profile->limit || !event.data.identifier) {
    qp_platform_free((void *)event.data.identifier);
    return false;
  }
  profile->events[count] = event;
  profile->ids[count] = (uint64_t)qp_serial(profile->object.handle) << 32 | (uint32_t)(profile->cleared + count);
  profile->count++;
  return true;
}

static void add_event(qp_call *call, const QnnProfile_EventData_t *data, uint64_t timestamp) {
  qp_recording *recording = call->recording;
  if (recording->count == recording->capacity) {
    if (!enlarge(&recording->events, sizeof(qp_event), recording->count, 2 * recording->count + 16)) return;
    recording->capacity = 2 * recording->count + 16;
  }
  qp_event *event = &recording->events[recording->count++];
  *event = (qp_event){*data, recording->started + timestamp, 0};
  event->data.identifier = qp_copy(data->identifier ? data->identifier : "");
}

qp_code qp_begin_recording(qp_call *call, qp_recording *recording, Qnn_ProfileHandle_t handle, const qp_graph *graph,
                           qp_code invalid) {
  *recording = (qp_recording){0};
  qp_profile *profile = handle ? qp_hold(handle, QP_PROFILE) : NULL;
  if (handle && !profile) return qp_bad_handle(invalid, QP_PROFILE);
  qp_platform_lock();
  qp_profile *bound = graph ? graph->profile : NULL;
  bool refused = profile && (bound || profile->bound_to || profile->busy);
  if (profile && !refused) {
    profile->busy = true;
    clear(profile);
  } else if (!profile && bound) {
    profile = bound;
    profile->object.users++;
    recording->continuous = true;
  }
  qp_platform_unlock();
  if (refused) {
    qp_drop(profile);
    if (bound) return qp_fail(graph, invalid, "Graph '%s' has a profile bound to it: pass no other.", graph->name);
    return qp_fail(graph, graph ? QNN_GRAPH_ERROR_PROFILE_IN_USE : invalid,
                   "The profile serves another graph or call.");
  }
  if (!profile) return QNN_SUCCESS;
  recording->profile = profile;
  recording->started = qp_platform_now_us();
  call->profile_level = profile->level;
  call->add_event = add_event;
  call->recording = recording;
  return QNN_SUCCESS;
}

void qp_end_recording(qp_recording *recording, QnnProfile_EventType_t type, const char *name) {
  qp_profile *profile = recording->profile;
  if (!profile) return;
  uint64_t elapsed = qp_platform_now_us() - recording->started;
  qp_event whole = {{type, QNN_PROFILE_EVENTUNIT_MICROSEC, elapsed, qp_copy(name)}, recording->started, 0};
  qp_platform_lock();
  uint32_t top = profile->count;
  bool kept = append(profile, whole);
  if (kept) profile->top_ids[profile->top_count++] = profile->ids[top];
  for (uint32_t i = 0; i < recording->count; i++) {
    if (!kept) qp_platform_free((void *)recording->events[i].data.identifier);
    else if (append(profile, recording->events[i])) profile->events[top].children++;
  }
  if (!recording->continuous) profile->busy = false;
  qp_platform_unlock();
  qp_platform_free(recording->events);
  qp_drop(profile);
}

qp_code qp_bind_profile(qp_graph *graph, Qnn_ProfileHandle_t handle) {
  qp_profile *profile = qp_hold(handle, QP_PROFILE);
  if (handle && !profile) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_ARGUMENT, QP_PROFILE);
  qp_platform_lock();
  bool taken = profile && (profile->busy || (profile->bound_to && profile->bound_to != graph));
  qp_profile *unwanted = taken ? profile : graph->profile;
  if (!taken) {
    if (graph->profile) graph->profile->bound_to = NULL;
    if (profile) profile->bound_to = graph;
    graph->profile = profile;
  }
  qp_platform_unlock();
  qp_drop(unwanted);
  return taken ? qp_fail(graph, QNN_GRAPH_ERROR_PROFILE_IN_USE, "The profile serves another graph or call.")
               : QNN_SUCCESS;
}

static qp_code create(qp_backend *backend, QnnProfile_Level_t level, Qnn_ProfileHandle_t *handle) {
  if (!handle) return qp_null_argument(backend, QNN_PROFILE_ERROR_INVALID_ARGUMENT, "the new profile");
  if (level != QNN_PROFILE_LEVEL_BASIC && level != QNN_PROFILE_LEVEL_DETAILED)
    return qp_fail(backend, QNN_PROFILE_ERROR_INVALID_ARGUMENT, "%u is no profile level: use BASIC or DETAILED.",
                   level);
  qp_profile *profile = qp_new(QP_PROFILE, sizeof *profile, &backend->object, clean_up);
  if (!profile) return qp_out_of_memory(backend);
  profile->level = level;
  profile->limit = 1 << 20; /* a bound profile would otherwise grow without end */
  return qp_publish(&profile->object, handle);
}

Qnn_ErrorHandle_t qp_profileCreate(Qnn_BackendHandle_t backend_handle, QnnProfile_Level_t level,
                                   Qnn_ProfileHandle_t *handle) {
  qp_backend *backend = qp_hold(backend_handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_PROFILE_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_code code = create(backend, level, handle);
  qp_drop(backend);
  return code;
}

static qp_code set_option(qp_profile *profile, const QnnProfile_Config_t *entry) {
  if (entry->option != QNN_PROFILE_CONFIG_OPTION_MAX_EVENTS)
    return qp_fail(profile,
                   entry->option > QNN_PROFILE_CONFIG_OPTION_ENABLE_OPTRACE ? QNN_PROFILE_ERROR_INVALID_ARGUMENT
                                                                            : QNN_PROFILE_ERROR_UNSUPPORTED,
                   "The only profile option is MAX_EVENTS.");
  qp_platform_lock();
  bool in_use = profile->busy || profile->bound_to;
  if (!in_use) profile->limit = entry->numMaxEvents < 1 << 24 ? entry->numMaxEvents : 1 << 24;
  qp_platform_unlock();
  return in_use ? qp_fail(profile, QNN_PROFILE_ERROR_HANDLE_IN_USE, "Configure a profile before using it.")
                : QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_profileSetConfig(Qnn_ProfileHandle_t handle, const QnnProfile_Config_t **config) {
  qp_profile *profile = qp_hold(handle, QP_PROFILE);
  if (!profile) return qp_bad_handle(QNN_PROFILE_ERROR_INVALID_HANDLE, QP_PROFILE);
  qp_code code = QNN_SUCCESS;
  for (; !code && config && *config; config++) code = set_option(profile, *config);
  qp_drop(profile);
  return code;
}

Qnn_ErrorHandle_t qp_profileGetEvents(Qnn_ProfileHandle_t handle, const QnnProfile_EventId_t **ids, uint32_t *count) {
  if (!ids || !count) return qp_null_argument(NULL, QNN_PROFILE_ERROR_INVALID_ARGUMENT, "the events");
  qp_profile *profile = qp_hold(handle, QP_PROFILE);
  if (!profile) return qp_bad_handle(QNN_PROFILE_ERROR_INVALID_HANDLE, QP_PROFILE);
  qp_platform_lock();
  *ids = profile->top_ids;
  *count = profile->top_count;
  qp_platform_unlock();
  qp_drop(profile);
  return QNN_SUCCESS;
}

static qp_code find_event(QnnProfile_EventId_t id, qp_event *event, const QnnProfile_EventId_t **children) {
  qp_profile *profile = qp_hold(qp_handle_of((uint32_t)(id >> 32)), QP_PROFILE);
  qp_platform_lock();
  uint32_t index = profile ? (uint32_t)id - profile->cleared : 0;
  bool found = profile && index < profile->count;
  if (found) *event = profile->events[index];
  if (found && children) *children = &profile->ids[index + 1];
  qp_platform_unlock();
  qp_drop(profile);
  if (found) return QNN_SUCCESS;
  return qp_fail(NULL, QNN_PROFILE_ERROR_INVALID_HANDLE,
                 "No such event: its profile may have been freed or used again.");
}

Qnn_ErrorHandle_t qp_profileGetSubEvents(QnnProfile_EventId_t id, const QnnProfile_EventId_t **ids, uint32_t *count) {
  if (!ids || !count) return qp_null_argument(NULL, QNN_PROFILE_ERROR_INVALID_ARGUMENT, "the events");
  qp_event event = {0};
  qp_code code = find_event(id, &event, ids);
  *count = event.children;
  return code;
}

Qnn_ErrorHandle_t qp_profileGetEventData(QnnProfile_EventId_t id, QnnProfile_EventData_t *data) {
  if (!data) return qp_null_argument(NULL, QNN_PROFILE_ERROR_INVALID_ARGUMENT, "the event's data");
  qp_event event = {0};
  qp_code code = find_event(id, &event, NULL);
  *data = event.data;
  return code;
}

Qnn_ErrorHandle_t qp_profileGetExtendedEventData(QnnProfile_EventId_t id, QnnProfile_ExtendedEventData_t *data) {
  if (!data) return qp_null_argument(NULL, QNN_PROFILE_ERROR_INVALID_ARGUMENT, "the event's data");
  qp_event event = {0};
  qp_code code = find_event(id, &event, NULL);
  data->version = QNN_PROFILE_DATA_VERSION_1;
  data->v1 = (QnnProfile_ExtendedEventDataV1_t){
      .type = event.data.type,
      .unit = event.data.unit,
      .value = {.dataType = QNN_DATATYPE_UINT_64, .uint64Value = event.data.value},
      .timestamp = event.timestamp,
      .identifier = event.data.identifier,
  };
  return code;
}

Qnn_ErrorHandle_t qp_profileFree(Qnn_ProfileHandle_t handle) {
  return qp_destroy_idle(handle, QP_PROFILE, QNN_PROFILE_ERROR_INVALID_HANDLE, QNN_PROFILE_ERROR_HANDLE_IN_USE);
}

# find_package(qnnkit) gives the runtime as qnnkit::static and qnnkit::shared, and qnnkit::headers for op packages.
if(TARGET qnnkit::headers)
  return()
endif()

get_filename_component(_qnnkit_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(GLOB _qnnkit_shared "${_qnnkit_root}/lib/libqnnkit_htp.so" "${_qnnkit_root}/jniLibs/*/libqnnkit_htp.so")

add_library(qnnkit::headers INTERFACE IMPORTED)
set_target_properties(qnnkit::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_qnnkit_root}/include")

add_library(qnnkit::shared SHARED IMPORTED)
set_target_properties(qnnkit::shared PROPERTIES
  IMPORTED_LOCATION "${_qnnkit_shared}" IMPORTED_SONAME libqnnkit_htp.so INTERFACE_LINK_LIBRARIES qnnkit::headers)

add_library(qnnkit::static STATIC IMPORTED)
set_target_properties(qnnkit::static PROPERTIES
  IMPORTED_LOCATION "${_qnnkit_root}/lib/libqnnkit_htp.a"
  INTERFACE_LINK_LIBRARIES "qnnkit::headers;$<$<PLATFORM_ID:Linux>:-pthread;m>")

unset(_qnnkit_root)
unset(_qnnkit_shared)

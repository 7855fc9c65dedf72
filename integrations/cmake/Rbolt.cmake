# rbolt_optimize(<target> {TRAIN <command> | PROFILES <path>...} [DEPENDS <file>...] [OPTIONS <option>...])
#
# Optimizes an executable or a shared library in place, each time that it is linked. Call it in the folder that
# defines the target.
#
#   TRAIN     a shell command that runs the program, which it names with {}; it runs in the source folder
#   PROFILES  profiles that exist already
#   DEPENDS   files that TRAIN reads; a change to one of them, or to a profile, links and optimizes again
#   OPTIONS   more options for rbolt
#
# Relative paths start at the source folder. -DRBOLT_ENABLED=OFF leaves the step out.

option(RBOLT_ENABLED "Optimize programs with rbolt after they are linked" ON)

function(rbolt_optimize target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TRAIN" "PROFILES;DEPENDS;OPTIONS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "rbolt_optimize: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if((DEFINED arg_TRAIN AND DEFINED arg_PROFILES) OR NOT (DEFINED arg_TRAIN OR DEFINED arg_PROFILES))
    message(FATAL_ERROR "rbolt_optimize: give either TRAIN or PROFILES")
  endif()
  if(NOT RBOLT_ENABLED)
    return()
  endif()
  find_program(RBOLT_EXECUTABLE rbolt REQUIRED)

  set(source "")
  if(DEFINED arg_TRAIN)
    # CMake would split the command at each semicolon.
    string(REPLACE ";" "$<SEMICOLON>" command "${arg_TRAIN}")
    set(source "--train=${command}")
  endif()
  foreach(profile IN LISTS arg_PROFILES)
    list(APPEND source "--data=${profile}")
  endforeach()
  foreach(path IN LISTS arg_PROFILES arg_DEPENDS)
    get_filename_component(path "${path}" ABSOLUTE)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${path}")
  endforeach()

  add_custom_command(
    TARGET ${target} POST_BUILD
    COMMAND "${RBOLT_EXECUTABLE}" "$<TARGET_FILE:${target}>" -o "$<TARGET_FILE:${target}>" ${source} ${arg_OPTIONS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Optimizing ${target} with rbolt"
    VERBATIM)
endfunction()

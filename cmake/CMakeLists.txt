# Builds ferroce with Cargo, and installs it as a distribution would.
cmake_minimum_required(VERSION 3.18)

get_filename_component(WORKSPACE "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
file(STRINGS "${WORKSPACE}/Cargo.toml" version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(ferroce VERSION "${version}" LANGUAGES NONE)

# GNUInstallDirs would want a compiler to guess this, and nothing here depends on it.
set(CMAKE_INSTALL_LIBDIR lib)
include(GNUInstallDirs)

find_program(CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" REQUIRED)
set(CARGO_TARGET_DIR "${CMAKE_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
set(FERROCE_DRIVER_DIR "" CACHE STRING "Where the driver file goes; by default PREFIX/etc/libibverbs.d")

set(command "${CARGO_TARGET_DIR}/release/ferroce")
set(generated "${CMAKE_BINARY_DIR}/generated")
add_custom_target(
  ferroce ALL
  COMMAND "${CARGO}" build --release --locked --package ferroce --target-dir "${CARGO_TARGET_DIR}"
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${generated}"
  COMMAND "${command}" generate "${generated}"
  WORKING_DIRECTORY "${WORKSPACE}"
  USES_TERMINAL VERBATIM)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
install(PROGRAMS "${command}" DESTINATION bin)
# The command looks for the library in ../lib/ferroce.
install(DIRECTORY "${generated}/lib/" DESTINATION lib/ferroce)
install(DIRECTORY "${generated}/man1" DESTINATION "${CMAKE_INSTALL_MANDIR}")
install(DIRECTORY "${generated}/share/" DESTINATION "${CMAKE_INSTALL_DATADIR}")
install(DIRECTORY "${WORKSPACE}/docs/" DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(FILES "${WORKSPACE}/LICENSE-APACHE" "${WORKSPACE}/LICENSE-MIT" DESTINATION "${CMAKE_INSTALL_DOCDIR}")

configure_file(install-driver.cmake.in install-driver.cmake @ONLY)
install(SCRIPT "${CMAKE_BINARY_DIR}/install-driver.cmake" COMPONENT driver)

include(package.cmake)

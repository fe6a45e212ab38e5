ipc_deps = [base]
ipc = declare_dependency(
  link_with: static_library('ipc',
    'varlink.c',
    c_args: source_args, dependencies: ipc_deps),
  dependencies: ipc_deps)

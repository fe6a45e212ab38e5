wrapped = ['array_unref', 'async_queue_pop', 'async_queue_push', 'async_queue_push_front',
  'async_queue_timeout_pop', 'async_queue_try_pop', 'async_queue_unref', 'atomic_rc_box_release_full',
  'bytes_unref', 'cond_wait', 'cond_wait_until', 'mutex_lock', 'mutex_trylock', 'mutex_unlock',
  'once_init_enter', 'once_init_leave', 'ptr_array_unref', 'strerror', 'thread_pool_free', 'thread_pool_new',
  'thread_pool_new_full', 'thread_pool_push']

tsan_glib = static_library('tsan-glib', 'glib.c', dependencies: glib, override_options: ['b_sanitize=none'])
if get_option('b_sanitize') == 'thread'
  glib = declare_dependency(link_with: tsan_glib, dependencies: glib,
    link_args: '-Wl,--wrap=g_' + ',--wrap=g_'.join(wrapped))
  executable('race', 'race.c', dependencies: glib)
else
  # Only compiled, which tells clang-tidy its flags.
  static_library('race', 'race.c', dependencies: glib)
endif

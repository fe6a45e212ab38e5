subdir('indexer')
subdir('config')
subdir('history')
subdir('python')
subdir('capture')
subdir('api')

tracectld = executable('tracectld', 'main.c', c_args: source_args, dependencies: api, install: true)

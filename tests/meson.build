cmocka = dependency('cmocka')

subdir('support')
subdir('unit')
subdir('workloads')
subdir('fuzz')

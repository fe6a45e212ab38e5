// service.js SECONDS: JavaScript that calls native code, which calls JavaScript again.
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

function revive(key, value) {
  return typeof value === 'number' ? fibonacci(value % 16) : value;
}

function handle() {
  const orders = Array.from({ length: 300 }, (_, id) => ({ id, name: `order ${id}` }));
  return JSON.parse(JSON.stringify(orders), revive).sort((a, b) => a.id - b.id).length;
}

while (process.cpuUsage().user < process.argv[2] * 1e6) handle();

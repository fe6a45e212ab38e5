import java.lang.management.ManagementFactory;
import java.util.TreeMap;
import java.util.zip.Deflater;
import javax.management.ObjectName;

/** Service SECONDS: warms up, has the JVM write its perf map, prints a line, and works on. */
public class Service {
    static int fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    static int handle() {
        TreeMap<String, Integer> orders = new TreeMap<>();
        for (int id = 0; id < 300; id++)
            orders.put("order " + id, fibonacci(id % 18));

        Deflater deflater = new Deflater();
        deflater.setInput(orders.toString().getBytes());
        deflater.finish();
        int size = deflater.deflate(new byte[8192]);
        deflater.end();
        return size;
    }

    static void serve(double seconds) {
        for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end;)
            handle();
    }

    public static void main(String[] arguments) throws Exception {
        serve(1);
        ManagementFactory.getPlatformMBeanServer()
            .invoke(new ObjectName("com.sun.management:type=DiagnosticCommand"), "compilerPerfmap", null, null);
        System.out.println("ready");
        serve(Double.parseDouble(arguments[0]));
    }
}

import java.util.concurrent.*;
public class JRunner {
  static int query() throws Exception { return System.in.read(); } // CAUSE
  public static void main(String[] arguments) throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(3);
    pool.submit(() -> { Thread.sleep(300000); return 1; }); // INNOCENT
    pool.submit(JRunner::query).get(); // ALSO
  }
}
// NAMES: busy worker, thread | input

import java.util.concurrent.*;
public class JFuture {
    static final Semaphore connections = new Semaphore(0);
    static int query() {
        connections.acquireUninterruptibly(); // CAUSE
        return 1;
    }
    static void beat() {
        try { while (true) Thread.sleep(3000); } catch (InterruptedException e) {} // INNOCENT
    }
    public static void main(String[] args) throws Exception {
        Executors.newScheduledThreadPool(1).scheduleAtFixedRate(() -> {}, 0, 2, TimeUnit.SECONDS);
        ExecutorService pool = Executors.newFixedThreadPool(3);
        pool.submit(JFuture::beat);
        CompletableFuture.supplyAsync(JFuture::query, pool).thenApply(n -> n + 1).join(); // ALSO
    }
}
// NAMES: semaphore | future

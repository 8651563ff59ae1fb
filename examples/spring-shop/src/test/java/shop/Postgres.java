package shop;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.List;
import java.util.UUID;

/** A new PostgreSQL server that counts its queries. */
final class Postgres implements AutoCloseable {
  final String password = UUID.randomUUID().toString();
  private final Program server;

  Postgres(Path directory) throws IOException {
    Files.setPosixFilePermissions(directory, PosixFilePermissions.fromString("rwxr-xr-x"));
    Files.writeString(directory.resolve("password"), password);
    if (isRoot()) {
      var users = directory.getFileSystem().getUserPrincipalLookupService();
      Files.setOwner(directory, users.lookupPrincipalByName("nobody"));
      Files.setOwner(directory.resolve("password"), users.lookupPrincipalByName("nobody"));
    }
    String init = "initdb -D data -U shop --pwfile password --auth password --no-sync --no-locale";
    try (var initdb = Program.start(directory, port -> command(init))) {
      initdb.await("Success");
    }
    String serve =
        "postgres -D data -F -h %s -p %d -c unix_socket_directories="
            + " -c shared_preload_libraries=pg_stat_statements";
    server = Program.start(directory, port -> command(serve.formatted(Program.HOST, port)));
    server.await("ready to accept connections");
  }

  String url() {
    return "jdbc:postgresql://" + Program.HOST + ":" + server.port() + "/postgres";
  }

  Connection connect() throws SQLException {
    return DriverManager.getConnection(url(), "shop", password);
  }

  /** It ends once its clients have gone. */
  @Override
  public void close() {
    server.close();
  }

  private static boolean isRoot() {
    return System.getProperty("user.name").equals("root");
  }

  /** PostgreSQL refuses to run as root. */
  private static List<String> command(String line) {
    String prefix = isRoot() ? "setpriv --reuid=nobody --regid=65534 --clear-groups " : "";
    return List.of((prefix + line).split(" "));
  }
}

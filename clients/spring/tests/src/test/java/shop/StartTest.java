package shop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.zaxxer.hikari.HikariDataSource;
import idempotency.spring.Answer;
import idempotency.spring.Idempotency;
import idempotency.spring.IdempotencyAutoConfiguration;
import idempotency.spring.KeyResolver;
import idempotency.spring.ProblemFormatter;
import io.r2dbc.spi.ConnectionFactory;
import jakarta.servlet.Filter;
import jakarta.servlet.ServletException;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import javax.sql.DataSource;
import org.flywaydb.core.Flyway;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.test.context.runner.WebApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.io.ClassPathResource;
import org.springframework.core.io.Resource;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;
import org.springframework.jdbc.datasource.init.ScriptUtils;
import org.springframework.mock.web.MockFilterChain;
import org.springframework.mock.web.MockHttpServletRequest;
import org.springframework.mock.web.MockHttpServletResponse;
import org.springframework.transaction.jta.JtaTransactionManager;
import org.springframework.web.servlet.DispatcherServlet;

/** Installing the functions, the options, and the set-ups that are refused. */
class StartTest {
  private static final Resource SCRIPT = new ClassPathResource("install.sql", Idempotency.class);

  private final Database database = Database.create();

  private final WebApplicationContextRunner bare =
      new WebApplicationContextRunner()
          .withConfiguration(AutoConfigurations.of(IdempotencyAutoConfiguration.class));

  private final WebApplicationContextRunner runner =
      bare.withBean(DataSource.class, () -> pool(database.dataSource()));

  private static HikariDataSource pool(DataSource source) {
    HikariDataSource pool = new HikariDataSource();
    pool.setDataSource(source);
    return pool;
  }

  private static void assertRefused(WebApplicationContextRunner runner, String cause) {
    runner.run(context -> assertThat(context).getFailure().hasStackTraceContaining(cause));
  }

  private void assertInstalled() {
    runner
        .withPropertyValues("idempotency.install=false")
        .run(context -> assertThat(context).hasNotFailed());
    String sql = "SELECT count(*) FROM pg_extension WHERE extname = 'idempotency'";
    assertThat(database.jdbc().queryForObject(sql, Integer.class))
        .isEqualTo(System.getenv("EDITION").equals("c") ? 1 : 0);
    assertThat(database.jdbc().queryForObject("SELECT idem_once('b')", Boolean.class)).isTrue();
  }

  @Test
  void installsAtStartUpUnlessThatIsOff() {
    assertRefused(
        runner.withPropertyValues("idempotency.install=false"), "lacks the SQL functions");
    runner.run(context -> assertThat(context).hasNotFailed());
    assertInstalled();
  }

  @Test
  void scriptRunsUnderSpringsRunner() {
    ResourceDatabasePopulator populator = new ResourceDatabasePopulator(SCRIPT);
    populator.setSeparator(ScriptUtils.EOF_STATEMENT_SEPARATOR);
    populator.execute(database.dataSource());
    assertInstalled();
  }

  @Test
  void scriptRunsAsFlywayMigration(@TempDir Path folder) throws IOException {
    Files.write(folder.resolve("V2__idempotency.sql"), SCRIPT.getContentAsByteArray());
    Flyway.configure()
        .dataSource(database.dataSource())
        .locations("filesystem:" + folder)
        .baselineOnMigrate(true)
        .load()
        .migrate();
    assertInstalled();
  }

  @Test
  void roleThatMayNotInstallHearsWhy() {
    database.jdbc().execute("REVOKE CREATE ON DATABASE " + database.name() + " FROM CURRENT_USER");
    assertRefused(runner, "permission denied");
  }

  @Test
  void refusesWhatCannotWork() {
    assertRefused(bare, "needs a DataSource");
    assertRefused(
        bare.withBean(DataSource.class, () -> pool(new DriverManagerDataSource("jdbc:h2:mem:"))),
        "leads to H2");
    assertRefused(runner.withBean(ConnectionFactory.class, () -> null), "commits of R2DBC");
    assertRefused(runner.withBean(JtaTransactionManager.class), "commits of JTA");
    assertRefused(
        runner.withBean(KeyResolver.class, () -> (request, body) -> ""), "needs idempotency.ttl");
    assertRefused(runner.withPropertyValues("idempotency.lease=0"), "lease must be positive");
  }

  @Test
  void refusesWebFlux() {
    SpringApplicationBuilder application =
        new SpringApplicationBuilder(Shop.class).web(WebApplicationType.REACTIVE);
    assertThatThrownBy(application::run).hasStackTraceContaining("runs on WebFlux");
  }

  @Test
  void anotherPoolThanHikariNeedsSecondOne() {
    WebApplicationContextRunner other =
        bare.withBean("dataSource", DataSource.class, database::dataSource);
    assertRefused(other, "idempotencyDataSource");
    other
        .withBean(
            "idempotencyDataSource",
            DataSource.class,
            database::dataSource,
            bean -> bean.setAutowireCandidate(false))
        .run(context -> assertThat(context).hasNotFailed());
  }

  private static MockHttpServletResponse post(ApplicationContext context, Filter handler)
      throws IOException, ServletException {
    MockHttpServletRequest request = new MockHttpServletRequest("POST", "/");
    request.addHeader("X-Key", "key");
    MockHttpServletResponse response = new MockHttpServletResponse();
    Filter keepBody = context.getBean("idempotencyKeepBodyFilter", Filter.class);
    Filter guard = context.getBean("idempotencyFilter", Filter.class);
    new MockFilterChain(new DispatcherServlet(), keepBody, guard, handler)
        .doFilter(request, response);
    return response;
  }

  @Test
  void duplicateWaitsAndIsThenRefusedInTheApisFormat() {
    ProblemFormatter format = it -> new Answer(it.status(), Map.of(), it.type().getBytes(UTF_8));
    runner
        .withBean(ProblemFormatter.class, () -> format)
        .withPropertyValues(
            "idempotency.header=X-Key",
            "idempotency.anonymous-scope=all",
            "idempotency.wait-for=300ms")
        .run(
            context -> {
              Filter sendsDuplicate =
                  (request, response, chain) -> {
                    long start = System.nanoTime();
                    MockHttpServletResponse duplicate = post(context, (a, b, c) -> {});
                    assertThat(Duration.ofNanos(System.nanoTime() - start).toMillis())
                        .isGreaterThanOrEqualTo(300);
                    assertThat(duplicate.getHeader("Retry-After")).isEqualTo("1");
                    response.getWriter().print(duplicate.getContentAsString());
                  };
              assertThat(post(context, sendsDuplicate).getContentAsString())
                  .isEqualTo("urn:idempotency:in-progress");
            });
  }

  @Test
  void poolMayDrawOnAnotherBean() {
    Filter spends = (request, response, chain) -> Idempotency.spend();
    bare.withBean("driver", DataSource.class, database::dataSource)
        .withInitializer(
            context ->
                ((GenericApplicationContext) context)
                    .registerBean(
                        DataSource.class,
                        () -> pool(context.getBean("driver", DataSource.class)),
                        bean -> bean.setPrimary(true)))
        .withPropertyValues("idempotency.header=X-Key", "idempotency.anonymous-scope=all")
        .run(
            context -> {
              post(context, spends);
              assertThat(post(context, spends).getHeader("Idempotent-Replayed")).isEqualTo("true");
            });
  }

  @Test
  void propertiesHaveMetadata() throws IOException {
    URL jar = Idempotency.class.getProtectionDomain().getCodeSource().getLocation();
    try (URLClassLoader loader = new URLClassLoader(new URL[] {jar}, null)) {
      Resource file = new ClassPathResource("META-INF/spring-configuration-metadata.json", loader);
      assertThat(file.getContentAsString(UTF_8)).contains("idempotency.provider-ttl", "How long");
    }
  }
}

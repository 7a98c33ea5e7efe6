package shop;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletResponse;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Executor;
import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.scheduling.annotation.AsyncConfigurer;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.security.authentication.AuthenticationManager;
import org.springframework.security.authentication.UsernamePasswordAuthenticationToken;
import org.springframework.security.config.Customizer;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.security.web.csrf.CookieCsrfTokenRepository;
import org.springframework.security.web.csrf.CsrfTokenRequestAttributeHandler;
import org.springframework.security.web.util.OnCommittedResponseWrapper;

/** An application that knows nothing of the starter. */
@SpringBootApplication(proxyBeanMethods = false)
@EnableAsync
class Shop {
  /** This executor is no bean. */
  static class Tasks implements AsyncConfigurer {
    @Override
    public Executor getAsyncExecutor() {
      return new SimpleAsyncTaskExecutor();
    }
  }

  @Bean
  AsyncConfigurer asyncConfigurer() {
    return new Tasks();
  }

  @Bean
  SecurityFilterChain security(HttpSecurity http) throws Exception {
    return http.authorizeHttpRequests(
            paths ->
                paths
                    .requestMatchers("/error", "/open/**")
                    .permitAll()
                    .anyRequest()
                    .authenticated())
        .httpBasic(Customizer.withDefaults())
        .csrf(
            csrf ->
                csrf.csrfTokenRepository(new CookieCsrfTokenRepository())
                    .csrfTokenRequestHandler(new CsrfTokenRequestAttributeHandler())
                    .requireCsrfProtectionMatcher(
                        request -> "/form".equals(request.getRequestURI())))
        .build();
  }

  @Bean
  AuthenticationManager anyPassword() {
    return given ->
        UsernamePasswordAuthenticationToken.authenticated(given.getName(), "", List.of());
  }

  @Bean
  Filter requestIds() {
    return (request, response, chain) -> {
      ((HttpServletResponse) response).setHeader("X-Request-Id", UUID.randomUUID().toString());
      chain.doFilter(request, response);
    };
  }

  /** It writes when a response commits, as Spring Session does. */
  @Bean
  Filter sessions(JdbcTemplate jdbc) {
    return (request, response, chain) ->
        chain.doFilter(
            request,
            new OnCommittedResponseWrapper((HttpServletResponse) response) {
              @Override
              protected void onResponseCommitted() {
                jdbc.execute("SELECT pg_current_xact_id()");
              }
            });
  }

  @Bean
  MeterRegistry meters() {
    return new SimpleMeterRegistry();
  }

  @Bean(defaultCandidate = false)
  DataSource otherPostgres(@Value("${other.database}") String name) {
    return new Database(name).dataSource();
  }

  @Bean(defaultCandidate = false)
  DataSource h2() {
    return new DriverManagerDataSource("jdbc:h2:mem:;INIT=CREATE TABLE item (mark varchar)");
  }
}

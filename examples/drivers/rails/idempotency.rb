# frozen_string_literal: true

# Guards work on Active Record's connection.
module Idempotency
  Mismatch = Class.new(StandardError)
  InProgress = Class.new(StandardError)
  Interrupted = Class.new(StandardError)

  BEGIN_SQL = 'SELECT outcome, response FROM idem_begin($1, $2, scope => $3)'
  FINISH_SQL = 'SELECT outcome, response FROM idem_finish($1, $2, scope => $3)'

  # Runs the block unless the key is known. Returns the outcome and the block's first result.
  def self.guard(key, scope:, request:)
    ActiveRecord::Base.transaction(requires_new: true) do
      outcome, response = query(BEGIN_SQL, key, request.to_json, scope)
      raise InProgress if outcome == 'in_progress'
      raise Interrupted if outcome == 'interrupted'

      outcome, response = query(FINISH_SQL, key, yield.to_json, scope) if outcome == 'new'
      [outcome, JSON.parse(response)]
    end
  end

  # Unlike select_value and its kin, exec_query is never answered from the query cache.
  def self.query(sql, *values)
    ActiveRecord::Base.connection_pool.with_connection do |db|
      db.exec_query(sql, 'Idempotency', values).rows.first
    end
  rescue ActiveRecord::StatementInvalid => e
    raise Mismatch if e.cause.try(:result)&.error_field(PG::PG_DIAG_SQLSTATE) == 'ID001'

    raise
  end
end

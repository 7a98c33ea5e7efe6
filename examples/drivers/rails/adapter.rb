# frozen_string_literal: true

# Puts pay.rb at the command of test_drivers.py.
require 'active_record'
require 'active_support/json'
require_relative 'pay'

def misuse(command)
  case command
  when 'autocommit' then Idempotency.query("SELECT idem_begin('autocommit')")
  when 'uncast' then Idempotency.query("SELECT idem_once('uncast', $1)", { a: 1 }.to_s)
  when 'cast'
    Idempotency.query("SELECT idem_once('cast', ttl => $1), idem_release('cast', token => $2)",
                      '1 hour', SecureRandom.uuid)
  end
  ['done']
end

def obey(command, user = nil, key = nil, amount = nil)
  case command
  when 'pay' then pay(user, key, Integer(amount)).then { |outcome, response| [outcome, response.to_json] }
  when 'cached' then Array.new(2) { Payment.connection.select_value("SELECT idem_once('cached')") }
  when 'uncached' then Array.new(2) { Idempotency.query('SELECT idem_once($1)', 'uncached').first }
  else misuse(command)
  end
end

ActiveRecord::Base.establish_connection(adapter: 'postgresql', database: ENV.fetch('PGDATABASE'))
$stdout.sync = true
# Rails turns the cache on for the length of each request and each job.
ActiveRecord::Base.connection.cache do
  $stdin.set_encoding('UTF-8').each_line(chomp: true) do |line|
    puts obey(*line.split("\t")).join("\t")
  rescue Idempotency::Mismatch, Idempotency::InProgress, Idempotency::Interrupted => e
    puts "#{e.class.name.demodulize.underscore}\tnull"
  rescue ActiveRecord::StatementInvalid => e
    puts "error\t#{e.cause.result.error_field(PG::PG_DIAG_SQLSTATE)}"
  end
end

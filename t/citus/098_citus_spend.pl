# Spending a lease on a distributed key table, where a write may give the calling node no transaction id.
use strict;
use warnings;

use CitusCluster;
use IdemTest qw(wait_for);
use Test::More;

my $cluster = CitusCluster->with_payments('text');
my $home = $cluster->worker_of('t');
my %node = (coordinator => $cluster->coordinator, 'own worker' => $home, 'other worker' => $cluster->other_worker($home));
my $rival = CitusCluster::connect_to($cluster->coordinator);
my $PAY = qq(SELECT FROM charge('{"tenant": "t"}'));
my $READ = "SELECT FROM payments WHERE tenant = 't' LIMIT 0";

# The arguments that name a new lease as its owner.
sub lease
{
	my ($key) = @_;
	return "'$key', 't', '" . $rival->query("SELECT token FROM idem_begin('$key', scope => 't', lease => '1h')") . "'";
}

sub payments { return $rival->query('SELECT count(*) FROM payments'); }

for my $at (sort keys %node)
{
	my $db = CitusCluster::connect_to($node{$at});
	my $own = lease($at);
	my $paid = payments();

	$db->query("BEGIN; $READ");
	is($db->query("SELECT idem_spend($own); COMMIT"), 'f', "$at: a read spends nothing");
	$db->query("BEGIN; $PAY");
	is($db->query("SELECT idem_spend($own)"), 't', "$at: a write on a worker spends the key");
	$rival->ask("SELECT idem_forget($own)");
	wait_for($home, 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted', "$at: a forget waits");
	$db->query('COMMIT');
	is($rival->answer, 'f', "$at: and then changes nothing");
	is($db->query("SELECT idem_extend('$at', '60 days', " . ($own =~ s/^.*?, //r) . "), idem_release($own)"),
		'60 days|t', "$at: it is extended and released");
	is($db->query("SELECT outcome FROM idem_begin('$at', scope => 't')"), 'interrupted', "$at: it does not run again");

	$own = lease("forgotten at $at");
	is($db->query("SELECT idem_forget($own)"), 't', "$at: an unspent lease is forgotten");
	$db->query("BEGIN; $PAY");
	is($db->rows_or_error("SELECT idem_spend($own)"), 'ID003', "$at: its former owner is fenced");
	$db->query('COMMIT');
	is(payments(), $paid + 1, "$at: one payment has committed");
	$db->hang_up;
}

is($cluster->as_keeper("SELECT count(*) FROM idempotency.keys WHERE status = 'interrupted'"), 3, 'the view shows them');

$cluster->as_superuser('CREATE ROLE guest LOGIN');
my $own = lease('guest');
for my $case ([ coordinator => '42501' ], [ 'own worker' => 't' ])
{
	my ($at, $answer) = @$case;
	my $guest = CitusCluster::connect_to($node{$at}, 'guest');

	is($guest->rows_or_error("SELECT idem_spend($own, true)"), $answer, "$at: what a token without the grant gets");
	$guest->hang_up;
}

# The coordinator does not see what such a function does.
$cluster->as_keeper(<<'SQL');
CREATE FUNCTION charge_there(tenant text) RETURNS void LANGUAGE plpgsql
AS $$BEGIN PERFORM charge(jsonb_build_object('tenant', tenant)); END$$;
SELECT create_distributed_function('charge_there(text)', 'tenant', 'payments', force_delegation => true);
SQL
$own = lease('delegated');
$rival->query("BEGIN; SELECT charge_there('t')");
is($rival->query("SELECT idem_spend($own); COMMIT"), 't', 'a write in a delegated function spends the key');

$rival->hang_up;
done_testing();
